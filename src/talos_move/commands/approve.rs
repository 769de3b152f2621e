//! From a plan to a run, for every command: show it, refuse or ask, and begin.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::anyhow;

use super::record::Approved;
use super::{AS_MAPPED, Context, Ending, Input, Wanted, done, rescue};
use crate::model::{
    Advice, Consent, Loss, Outcome, Severity, Status, Stop, advice, fences, refuse,
};
use crate::talos_move::plan::{Finding, Options, Order, Plan, Work};
use crate::talos_move::runbook::{Purpose, Runbook};

impl Context<'_> {
    pub async fn run(&self, input: Input, boot_time: Duration) -> Result<Ending, Stop> {
        let plan = Plan { boot_time, ..input.plan().await };
        let cluster = &input.inspection.inventory.cluster;
        self.console.show(cluster, &plan)?;
        let name = &cluster.name;
        let question = match input.order() {
            Order::Apply => format!("Move cluster {name}?"),
            Order::Resume if input.wanted.is_empty() => {
                format!("Finish the {} this way?", plan.purpose)
            }
            Order::Resume => format!("Take cluster {name} to these addresses instead?"),
            Order::Rollback => format!("Roll cluster {name} back?"),
            Order::Restore { .. } => {
                format!("Replace the etcd data of cluster {name} by the snapshot?")
            }
            Order::Rescue { .. } => format!("Rescue cluster {name}?"),
        };
        let (work, left_open) = (self.verdict(&input, &plan)?, self.left_open(&plan));
        if work.is_some() {
            self.confirm(&question, &input.inspection).await?;
        }
        let Some(work) = work.cloned().or_else(|| self.ending_of_the_last_run(&plan)) else {
            return Ok(ExitCode::SUCCESS.into());
        };
        let rest = rescue::rest(&input, &work.runbook).filter(|_| plan.work.is_some());
        let approved = approved(work, &plan, &input);
        let ending = self.begin(approved, input).await?;
        if ending.exit == ExitCode::SUCCESS {
            if let Some(rest) = rest {
                return self.look_again(rest, boot_time).await;
            }
            left_open.map_or(Ok(()), Err)?;
            self.store.get().map_or(Ok(()), |store| done::nothing_is_left(&store.state()))?;
        }
        Ok(ending)
    }

    /// The work of a plan that has been shown and that nothing blocks. Without any, this says so.
    pub fn verdict<'p>(&self, input: &Input, plan: &'p Plan<'_>) -> Result<Option<&'p Work>, Stop> {
        if plan.unfenced().next().is_some() {
            let cause = anyhow!(
                "every node that does not answer must be named with --fenced; nothing was changed"
            );
            return Err(Stop::waiting(cause).advising(self.find_or_fence(plan)));
        }
        let blocker = plan
            .findings
            .iter()
            .find(|own| input.recovery.is_some() && own.severity() == Severity::Blocker);
        Stop::if_blocked(plan.blockers())
            .map_err(|stop| Stop { next: blocker.map(|own| plan.fix(own)), ..stop })?;
        if plan.work.is_some() {
            return Ok(plan.work.as_ref());
        }
        self.left_open(plan).map_or(Ok(()), Err)?;
        let why = match plan.purpose {
            Purpose::Move | Purpose::Restore => AS_MAPPED,
            Purpose::Rollback => "the nodes have their original configs",
            Purpose::Rescue => {
                let open =
                    self.store.get().map_or(Ok(()), |own| done::no_move_is_open(&own.state()));
                open.map_err(|stop| plan.invocation.complete_stop(stop))?;
                "etcd is healthy, and lists every member where it is"
            }
        };
        self.console.nothing_to_do(why).map(|_| None)
    }

    /// A run with nothing left to do is ended, so that it is not resumed, nor stays marked on the cluster.
    fn ending_of_the_last_run(&self, plan: &Plan<'_>) -> Option<Work> {
        let state = self.store.get()?.state();
        let runbook =
            Runbook { purpose: plan.purpose, phases: Vec::new(), ..state.run.plan.clone() };
        let is_open = !state.run.is_finished() || state.is_postponed || state.left_open.is_some();
        is_open.then(|| Work { runbook, configs: BTreeMap::new() })
    }

    fn left_open(&self, plan: &Plan<'_>) -> Option<Stop> {
        let finding = plan.findings.iter().find(|own| own.is_left_open())?;
        let next = match (finding, self.unsearched()) {
            (Finding::Unreached { loan, .. }, Some(subnets))
                if loan.is_none() || self.seeds.subnets.is_empty() =>
            {
                let search = advice!(
                    "If it has a new address, search for it with `reip rescue -n {subnets}`."
                );
                plan.invocation.complete(search).and(plan.fix(finding))
            }
            _ => plan.fix(finding),
        };
        Some(Stop::waiting(anyhow!("{finding}.")).advising(next))
    }

    fn find_or_fence(&self, plan: &Plan<'_>) -> Advice {
        let fences = fences(plan.unfenced());
        let search = self.unsearched().map_or(String::new(), |subnets| {
            format!(
                " If they have new addresses, search for them with `reip COMMAND -n {subnets}`."
            )
        });
        plan.invocation.complete(advice!(
            "Bring them back and run `reip COMMAND`.{search} If they are lost, switch them off and run `reip COMMAND{fences}`."
        ))
    }

    /// Restores only if the run has given up, and only where that loses nothing that a node has.
    pub async fn fall_back(&self, ending: Ending) -> Outcome {
        if !ending.has_given_up {
            return Ok(ending.exit);
        }
        self.console.say("\nFalling back on a restore.");
        // The move has changed things, so a refusal would no longer mean that nothing has changed.
        self.restore_unattended().await.map_err(|stop| match stop.status {
            Status::Refused => Stop { status: Status::Failed, ..stop },
            Status::Failed | Status::Waiting => stop,
        })
    }

    async fn restore_unattended(&self) -> Outcome {
        let order = Order::Restore { snapshot: None, from_another_cluster: false };
        let input = self.gather(order, Wanted::default(), Options::default()).await?;
        let (inventory, plan) = (&input.inspection.inventory, input.plan().await);
        if inventory.members().is_some()
            || inventory.control_planes().any(|node| node.live.etcd.is_late())
        {
            refuse!(
                "not restoring: etcd has quorum or is only slow, so a restore could only lose writes"
            );
        }
        if let Some(loss) = plan.losses().iter().find(|loss| !matches!(loss, Loss::Unseen { .. })) {
            let next = plan
                .invocation
                .complete(advice!("Run `reip rescue`, which keeps the newest data."));
            return Err(Stop::refused(anyhow!("not restoring: {loss}")).advising(next));
        }
        self.console.show(&inventory.cluster, &plan)?;
        let Some(work) = self.verdict(&input, &plan)? else { return Ok(ExitCode::SUCCESS) };
        if self.console.interrupt()?.is_cancelled() {
            let cause = anyhow!(
                "interrupted, so no restore was begun. Run `reip resume` or `reip restore`"
            );
            return Err(Stop::failed(cause));
        }
        let approved = approved(work.clone(), &plan, &input);
        let exit = self.begin(approved, input).await?.exit;
        // The job of this command is the move.
        if let Some(store) = self.store.get().filter(|_| exit == ExitCode::SUCCESS) {
            let state = store.state().clone();
            done::nothing_is_left(&state).and(done::no_move_is_open(&state))?;
        }
        Ok(exit)
    }
}

fn approved(work: Work, plan: &Plan<'_>, input: &Input) -> Approved {
    Approved {
        work,
        consent: Consent { losses: plan.losses(), is_fresh: true, ..input.consent.clone() },
        data_from: plan.data_from.clone(),
        left_open: plan.findings.iter().find(|own| own.is_left_open()).map(Finding::to_string),
    }
}
