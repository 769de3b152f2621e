//! `reip restore`.

use std::path::PathBuf;

use super::flags::{Common, Limits};
use super::runtime;
use super::terminal::Terminal;
use crate::model::Outcome;
use crate::talos_move::commands::{Occasion, open_if_present};

/// Rebuild etcd from a snapshot; what was written after it is lost
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  reip restore --fenced cp1\n  reip restore --snapshot etcd.snapshot"
)]
pub struct Args {
    /// A snapshot from talosctl, or a raw copy of member/snap/db [default: the run's newest]
    #[arg(long, value_name = "FILE")]
    snapshot: Option<PathBuf>,
    /// Restore the snapshot although it seems to be of another cluster
    #[arg(long, requires = "snapshot")]
    from_another_cluster: bool,

    #[command(flatten)]
    common: Common,

    #[command(flatten)]
    limits: Limits,
}

pub fn run(Args { snapshot, from_another_cluster, common, limits }: Args) -> Outcome {
    runtime::block_on(common.verbose, async {
        let store = open_if_present(&common.state)?;
        let occasion = Occasion::Asked { snapshot: snapshot.as_deref(), from_another_cluster };
        Terminal::new(&common).context(Some(&limits))?.restore(occasion, store.as_ref()).await
    })
}
