//! `reip restore`.

use std::path::PathBuf;

use super::plan::Recovery;
use crate::model::Outcome;
use crate::talos_move::plan::{Options, Order};

/// Rebuild etcd from a snapshot; what was written after it is lost
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  reip restore --fenced cp1\n  reip restore --snapshot etcd.snapshot"
)]
pub struct Args {
    /// New addresses for the nodes, such as those of a move whose state file is lost
    mapping: Option<PathBuf>,

    /// A snapshot from talosctl, or a raw copy of member/snap/db [default: the run's newest]
    #[arg(long, value_name = "FILE")]
    snapshot: Option<PathBuf>,
    /// Restore the snapshot although it seems to be of another cluster
    #[arg(long, requires = "snapshot")]
    from_another_cluster: bool,

    #[command(flatten)]
    recovery: Recovery,
}

pub fn run(Args { mapping, snapshot, from_another_cluster, recovery }: Args) -> Outcome {
    recovery.run(
        Order::Restore { snapshot, from_another_cluster },
        mapping.as_deref(),
        Options::choosing(None),
    )
}
