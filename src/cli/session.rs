//! Opening a state against its cluster, and running it to an end that the operator understands.

use std::fmt::Display;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::anyhow;
use futures::StreamExt;
use serde::Serialize;
use serde_json::json;

use super::flags::{Common, Limits};
use super::{Outcome, Status, Stop, print, runtime};
use crate::cluster::{Activity, Cluster};
use crate::drive::{Claim, TalosDriver};
use crate::job::Job;
use crate::report::{Reporter, StatusReport};
use crate::run::{Executor, Halt};
use crate::runbook::Runbook;
use crate::snapshot::Snapshot;
use crate::state::{State, Store, StoreError};
use crate::survey::Session;
use crate::talos::{self, Talosconfig, Target};

/// Locks the state file, and makes sure that the talosconfig is for its cluster.
pub async fn open(common: &Common) -> Result<(Store<Runbook>, Talosconfig), Stop> {
    let store = Store::open(&common.state).map_err(Stop::refused)?;
    let talosconfig = common.talosconfig()?;
    let state = store.state().clone();
    bind(common, &talosconfig, &state).await?;
    Ok((store, talosconfig))
}

/// Silence passes: the machines may be off, and each is checked again when it answers.
pub async fn bind(
    common: &Common,
    talosconfig: &Talosconfig,
    state: &State<Runbook>,
) -> Result<(), Stop> {
    let planned = state
        .run
        .plan
        .control_planes()
        .flat_map(|(_, machine)| machine.addresses())
        .map(Target::from);
    let targets = futures::stream::iter(planned.chain(common.seeds(talosconfig).endpoints));
    let mut answers = targets
        .map(async |target| (Session::open(&talosconfig.credentials, &target).await, target))
        .buffer_unordered(32);
    let mut objection = Ok(());
    while let Some((answer, target)) = answers.next().await {
        match answer {
            Ok(session) if session.cluster.id == state.cluster.id => return Ok(()),
            Ok(session) => {
                objection = same_cluster(&common.state, &state.cluster, &session.cluster)
            }
            Err(
                error @ (talos::Error::Foreign
                | talos::Error::Rejected
                | talos::Error::Forbidden { .. }),
            ) if objection.is_ok() => {
                objection = Err(Stop::refused(anyhow!("{target}: {error}. Nothing was changed")));
            }
            Err(_) => {}
        }
    }
    objection
}

pub fn same_cluster(path: &Path, recorded: &Cluster, found: &Cluster) -> Result<(), Stop> {
    if recorded.id == found.id {
        return Ok(());
    }
    Err(Stop::refused(anyhow!(
        "{} belongs to another cluster: it is for {} ({}), and the talosconfig leads to {} ({}). Choose the right \
         --state, --talosconfig or --context; nothing was changed",
        path.display(),
        recorded.name,
        recorded.id,
        found.name,
        found.id,
    )))
}

#[derive(Clone, Copy, Debug)]
pub struct Ending {
    pub exit: ExitCode,
    /// reip could not go on. An interrupt or a question is not that.
    pub has_given_up: bool,
}

pub async fn execute(
    store: &Store<Runbook>,
    claim: Claim,
    talosconfig: &Talosconfig,
    common: &Common,
    limits: &Limits,
) -> Result<Ending, Stop> {
    runtime::log_into(&store.folder());
    let interrupt = runtime::interrupt().map_err(Stop::failed)?;
    let reporter = Reporter::new(common.json);
    let report = |progress| reporter.progress(&progress);
    let mut driver = TalosDriver::new(store, talosconfig, &claim, limits.timeout, &report);
    driver.kubeconfigs = common.kubeconfigs();
    let executor =
        Executor { store, driver: &driver, report: &report, interrupt, timeout: limits.timeout };
    let mut outcome = tokio::select! {
        outcome = executor.run() => outcome,
        never = claim.watch() => never,
    };

    let activity = if outcome.is_ok() { Activity::Finished } else { Activity::Stopped };
    let position = store.state().position();
    let (view, ()) = tokio::join!(driver.fleet.look_at_all(), claim.release(position, activity));
    if let Err(Halt::TimedOut { obstacle, .. }) = &mut outcome {
        obstacle.reconsider(&view);
    }
    let status = StatusReport::new(&store.state(), &store.folder(), &view).without_reason();
    let has_given_up = outcome.as_ref().is_err_and(Halt::has_given_up) && claim.rival().is_none();
    Ok(Ending { exit: conclude(outcome, &status, &reporter, common)?, has_given_up })
}

/// Says how a run ended, where the cluster stands and what comes next.
pub fn conclude<J: Job>(
    outcome: Result<(), Halt<J>>,
    status: &(impl Display + Serialize),
    reporter: &Reporter,
    common: &Common,
) -> Outcome {
    reporter.end();
    tracing::debug!("\n{}", anstream::adapter::strip_str(&status.to_string()));
    let Err(halt) = outcome else {
        reporter.emit(&json!({ "event": "finished", "status": status }));
        if !common.json {
            print(format_args!("\n{status}"))?;
        }
        return Ok(ExitCode::SUCCESS);
    };
    let (exit, heading) = match halt {
        Halt::Asked(_) => (Status::Waiting, "Your turn"),
        _ => (Status::Failed, "Stopped"),
    };
    let mut advice = halt.advice();
    if common.state != Path::new("reip-state.json") {
        advice += &format!(" Pass --state {} again.", common.state.display());
    }
    tracing::debug!("stopped: {halt}. {advice}");
    reporter.emit(&json!({ "event": "stopped", "exit": exit as u8, "reason": halt.to_string(), "advice": advice, "status": status }));
    const BOLD: anstyle::Style = anstyle::Style::new().bold();
    let _ = writeln!(
        anstream::stderr(),
        "\n{status}\n{BOLD}{heading}:{BOLD:#} {halt}.\n{BOLD}Next:{BOLD:#} {advice}"
    );
    Ok(exit.into())
}

/// Finds a half-copied folder now, rather than with etcd down to one member.
pub fn check_folder(store: &Store<Runbook>) -> Result<(), StoreError> {
    let state = store.state();
    for (node, machine) in &state.run.plan.machines {
        machine.configs.values().try_for_each(|digest| store.config(node, *digest).map(drop))?;
    }
    let mut snapshots = state.baselines().map(|backup| store.folder().join(&backup.file));
    snapshots
        .find(|path| Snapshot::open(path).is_err())
        .map_or(Ok(()), |path| Err(StoreError::Incomplete(path)))
}
