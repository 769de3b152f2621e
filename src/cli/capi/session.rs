//! A connection to the management cluster, and running a state to an end there.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::anyhow;
use serde_json::json;

use crate::capi::plan::Plan;
use crate::capi::{Campaign, CapiDriver, Management, PlanReport, StatusReport, Trust};
use crate::cli::flags::{Common, Limits};
use crate::cli::{Outcome, Stop, print, runtime, session};
use crate::cluster::Cluster;
use crate::kube::Id;
use crate::report::Reporter;
use crate::run::Executor;
use crate::state::{State, Store};
use crate::text::count;

/// The OpenStack provider updates a subnet within seconds, or not at all.
const EVENT_PATIENCE: Duration = Duration::from_secs(120);

#[derive(Debug)]
pub struct Session<'a> {
    common: &'a Common,
    pub cluster: Cluster,
    pub management: Management,
}

impl<'a> Session<'a> {
    pub async fn open(common: &'a Common) -> Result<Self, Stop> {
        let client = common.kubernetes().await?;
        let cluster = client.cluster().await.map_err(Stop::refused)?;
        let management = Management::discover(client).await.map_err(Stop::refused)?;
        Ok(Self { common, cluster, management })
    }

    /// Makes sure that the kubeconfig leads to the state's management cluster.
    pub async fn open_for(common: &'a Common, recorded: &Cluster) -> Result<Self, Stop> {
        let session = Self::open(common).await?;
        if session.cluster.id != recorded.id {
            return Err(Stop::refused(anyhow!(
                "{} is for the management cluster at {}, and the kubeconfig leads to another, at {}. Choose the right \
                 --state, --kubeconfig or --context; nothing was changed",
                common.state.display(),
                recorded.name,
                session.cluster.name,
            )));
        }
        Ok(session)
    }

    /// Shows a plan that is about to run, and refuses one with blockers.
    pub fn present(&self, plan: &Plan) -> Result<(), Stop> {
        let report = PlanReport::new(&self.cluster, plan);
        if self.common.json {
            Reporter::new(true).emit(&json!({"event": "plan", "plan": report}));
        } else {
            print(report)?;
        }
        refuse_blocked(plan)
    }

    pub async fn status(&self, state: &State<Campaign>) -> StatusReport {
        StatusReport::new(state, self.management.inventory().await.ok().as_ref())
    }

    pub async fn execute(
        &self,
        store: &Store<Campaign>,
        limits: &Limits,
        confirmed: BTreeSet<Id>,
    ) -> Outcome {
        runtime::log_into(&store.folder());
        let reporter = Reporter::new(self.common.json);
        let trust = Trust { confirmed, patience: EVENT_PATIENCE.min(limits.timeout / 2) };
        let executor = Executor {
            store,
            driver: &CapiDriver::new(&self.management, trust),
            report: &|progress| reporter.progress(&progress),
            interrupt: runtime::interrupt().map_err(Stop::failed)?,
            timeout: limits.timeout,
        };
        let outcome = executor.run().await;
        let state = store.state().clone();
        session::conclude(outcome, &self.status(&state).await, &reporter, self.common)
    }
}

pub fn refuse_blocked(plan: &Plan) -> Result<(), Stop> {
    let blockers = count(plan.blockers(), "blocker");
    let refusal = || Stop::refused(anyhow!("the plan has {blockers}; nothing was changed"));
    if plan.blockers() == 0 { Ok(()) } else { Err(refusal()) }
}
