//! `reip rollback`.

use super::flags::{Common, Limits, Pace};
use super::terminal::Terminal;
use super::{capi, runtime};
use crate::model::{Outcome, Stop};
use crate::state::Store;
use crate::talos_move::plan::{Options, Strategy};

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
    common: Common,

    #[command(flatten)]
    limits: Limits,
}

pub fn run(Args { strategy, carry, pace, common, limits }: Args) -> Outcome {
    runtime::block_on(common.verbose, async {
        let terminal = Terminal::new(&common);
        if capi::stateful::applies(&common) {
            return capi::stateful::rollback(&terminal, &limits).await;
        }
        let store = Store::open(&common.state).map_err(Stop::refused)?;
        let options = pace.options(Options { carry, ..Options::default() });
        terminal.context(Some(&limits))?.rollback(&store, options, strategy).await
    })
}
