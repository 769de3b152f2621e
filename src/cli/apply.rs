//! `reip apply`.

use super::flags::{Fallback, Limits};
use super::terminal::Terminal;
use super::{load, plan, runtime};
use crate::model::Outcome;
use crate::talos_move::plan::Order;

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
    args.plan.report.on(|| runtime::block_on(&args.plan.common, apply(&args)))
}

async fn apply(Args { plan, limits, fallback }: &Args) -> Outcome {
    let (wanted, terminal) = (load::wanted(&plan.mapping)?, Terminal::new(&plan.common));
    let context = terminal.context(Some(limits))?;
    let input = context.gather(Order::Apply, wanted, plan.options()).await?;
    fallback.after(context.run(input, plan.boot_time).await?, &context).await
}
