//! `resume`, `status`, `rollback` and `verify`, for a state file of `reip capi apply`.

use std::process::ExitCode;

use super::choice;
use super::session::Session;
use crate::capi::plan::{Plan, before_rollback};
use crate::capi::{Campaign, Purpose};
use crate::cli::flags::{Common, Limits};
use crate::cli::plan::nothing_to_do;
use crate::cli::{Outcome, Stop, print, print_json, verify};
use crate::state::{self, State, Store};

/// Whether the state file is for these commands. One that cannot be read is left to the others.
pub fn applies(common: &Common) -> bool {
    state::peek::<Campaign>(&common.state).is_ok()
}

async fn lock(common: &Common) -> Result<(Store<Campaign>, State<Campaign>, Session<'_>), Stop> {
    let store = Store::<Campaign>::open(&common.state).map_err(Stop::refused)?;
    let state = store.state().clone();
    let session = Session::open_for(common, &state.cluster).await?;
    Ok((store, state, session))
}

async fn peek(common: &Common) -> Result<(State<Campaign>, Session<'_>), Stop> {
    let (state, _) = state::peek::<Campaign>(&common.state).map_err(Stop::refused)?;
    let session = Session::open_for(common, &state.cluster).await?;
    Ok((state, session))
}

pub async fn resume(common: &Common, limits: &Limits, dns_confirmed: &[String]) -> Outcome {
    let (store, State { run, .. }, session) = lock(common).await?;
    let Some((number, step)) = run.next_step() else {
        return nothing_to_do(common, &format!("the {} is finished", run.plan.purpose));
    };
    let clusters: Vec<_> =
        run.plan.changes.clusters.iter().map(|change| change.cluster.clone()).collect();
    let confirmed =
        dns_confirmed.iter().map(|name| choice::one("--dns-confirmed", name, &clusters));
    let confirmed = confirmed.collect::<Result<_, _>>().map_err(Stop::refused)?;
    common.confirm(&format!("Resume the {} at step {number}, \"{step}\"?", run.plan.purpose))?;
    session.execute(&store, limits, confirmed).await
}

pub async fn rollback(common: &Common, limits: &Limits) -> Outcome {
    let (store, State { run, .. }, session) = lock(common).await?;
    if run.plan.purpose == Purpose::Rollback {
        drop(store);
        return resume(common, limits, &[]).await;
    }
    let inventory = session.management.inventory().await.map_err(Stop::refused)?;
    let plan = Plan {
        findings: before_rollback(&inventory, &run.plan.changes),
        campaign: Campaign::back(&run),
    };
    session.present(&plan)?;
    common.confirm("Undo these changes, and replace the machines that have moved?")?;
    store.update(|state| state.take_over(plan.campaign)).map_err(Stop::refused)?;
    session.execute(&store, limits, Default::default()).await
}

pub async fn status(common: &Common) -> Outcome {
    let (state, session) = peek(common).await?;
    let report = session.status(&state).await;
    if common.json {
        return print_json(&report).map(|()| ExitCode::SUCCESS);
    }
    print(report)?;
    if let Some(reason) = state.run.handed_over() {
        print(format_args!("It stopped: {reason}.\n"))?;
    }
    if !state.run.is_finished() {
        print("Next: `reip resume`, unless a reip is still running; or `reip rollback`.\n")?;
    }
    Ok(ExitCode::SUCCESS)
}

pub async fn verify(common: &Common) -> Outcome {
    let (state, session) = peek(common).await?;
    verify::conclude(common, &session.management.verify(&state.run).await.map_err(Stop::failed)?)
}
