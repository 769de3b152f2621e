//! `reip apply`.

use super::flags::{Fallback, Limits};
use super::terminal::Terminal;
use super::{load, plan};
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
    let terminal = Terminal::new(&args.plan.common);
    args.plan.report.on(|| terminal.run(apply(&args, &terminal)))
}

async fn apply(Args { plan, limits, fallback }: &Args, terminal: &Terminal<'_>) -> Outcome {
    let wanted = load::wanted(&plan.mapping)?;
    let context = terminal.context(Some(limits))?;
    let input = context.gather(Order::Apply, wanted, plan.options()).await?;
    fallback.after(context.run(input, plan.boot_time).await?, &context).await
}
