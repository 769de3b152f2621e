//! `reip apply`.

use std::process::ExitCode;

use super::flags::{Fallback, Limits};
use super::terminal::Terminal;
use super::{load, plan, runtime};
use crate::model::Outcome;

/// Show the plan, ask, and move the cluster; `reip MAPPING` does the same
#[derive(Debug, clap::Args)]
#[group(id = "apply")]
#[command(
    after_help = "Examples:\n  reip apply mapping.yaml\n  reip apply mapping.yaml --carry\n  reip apply plan.json"
)]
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

async fn apply(Args { plan, limits, fallback }: &Args) -> Outcome {
    let (wanted, terminal) = (load::wanted(&plan.mapping)?, Terminal::new(&plan.common));
    let context = terminal.context(Some(limits))?;
    match context.apply(wanted, plan.options(), plan.boot_time).await? {
        Some((store, ending)) => fallback.after(ending, &store, &context).await,
        None => Ok(ExitCode::SUCCESS),
    }
}
