//! `reip rollback`.

use super::capi;
use super::flags::Pace;
use super::plan::Recovery;
use super::terminal::Terminal;
use crate::model::{Outcome, refuse};
use crate::talos_move::plan::{Options, Order, Strategy};

/// Take the nodes back to their original addresses and configs, keeping what was written meanwhile
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  reip rollback\n  reip rollback --carry")]
pub struct Args {
    /// How etcd gets back to its old addresses [default: as in the move, where that can work]
    #[arg(long, value_enum)]
    strategy: Option<Strategy>,

    /// The machines must be moved back by hand [default: if they were carried here]
    #[arg(long)]
    carry: bool,

    #[command(flatten)]
    pace: Pace,

    #[command(flatten)]
    recovery: Recovery,
}

pub fn run(Args { strategy, carry, pace, recovery }: Args) -> Outcome {
    let Recovery { common, limits, .. } = &recovery;
    if !capi::stateful::applies(common) {
        return recovery.run(
            Order::Rollback,
            None,
            pace.options(Options { carry, ..Options::choosing(strategy) }),
        );
    }
    if recovery.only_plans() || recovery.report.is_asked_for() {
        refuse!(
            "--dry-run, --out and --report do not cover Cluster API runs. Without --yes, the rollback shows its plan and asks"
        );
    }
    let terminal = Terminal::new(common);
    terminal.run(capi::stateful::rollback(&terminal, limits))
}
