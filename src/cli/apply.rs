//! `reip apply`.

use anyhow::anyhow;

use super::fallback::Fallback;
use super::flags::Limits;
use super::plan::{self, Input};
use super::{Outcome, Stop, guard, runtime, session};
use crate::job::Consent;
use crate::state::{State, Store};

/// Show the plan, ask, and move the cluster; `reip MAPPING` does the same
#[derive(Debug, clap::Args)]
#[group(id = "apply")]
#[command(after_help = "Examples:\n  reip apply mapping.yaml\n  reip apply mapping.yaml --carry")]
pub struct Args {
    #[command(flatten)]
    plan: plan::Args,

    #[command(flatten)]
    limits: Limits,

    #[command(flatten)]
    fallback: Fallback,
}

pub fn run(args: Args) -> Outcome {
    args.plan.report.on(|| runtime::block_on(args.plan.common.verbose, apply(&args)))
}

async fn apply(args: &Args) -> Outcome {
    let common = &args.plan.common;
    if let Some(node) = args.limits.fenced.first() {
        return Err(Stop::refused(anyhow!(
            "--fenced {node}: a move begins only with every node present"
        )));
    }
    let input = Input::gather(&args.plan).await?;
    let (plan, cluster) = (input.plan().await, &input.survey.inventory.cluster);
    plan::show(common, cluster, &plan)?;
    plan::refuse_blocked(&plan)?;
    let Some(work) = plan.work else { return plan::nothing_to_do(common, plan::AS_MAPPED) };
    guard::confirm(common, &format!("Move cluster {}?", cluster.name), &input.survey).await?;

    let consent = args.limits.added_to(Consent::default());
    let mut state =
        State::new(cluster.clone(), input.record.clone(), consent, work.runbook.clone());
    let seen = input.survey.inventory.mark.as_ref();
    let claim = guard::claim(common, &input.talosconfig, (&state, &work.runbook), seen).await?;
    state.turn = Some(claim.turn());
    let store = Store::create(&common.state, state, work.configs()).map_err(Stop::refused)?;
    let ending = session::execute(&store, claim, &input.talosconfig, common, &args.limits).await?;
    args.fallback.after(ending, &store, &input.talosconfig, common, &args.limits).await
}
