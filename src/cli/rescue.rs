//! `reip rescue`.

use std::path::PathBuf;

use super::plan::Recovery;
use crate::model::{NodeName, Outcome};
use crate::talos_move::plan::{Options, Order};

/// Repair a cluster whose network has changed already; needs no state file and no quorum
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  reip rescue -n 192.168.10.0/24 --dry-run")]
pub struct Args {
    /// What reip cannot find out by itself, such as the address of a new router
    mapping: Option<PathBuf>,

    /// Go on with the most advanced member alone, without trying to bring the old addresses back
    #[arg(long)]
    rebuild: bool,
    /// The node that has the real data, where the nodes hold that of different etcd clusters
    #[arg(long, value_name = "NODE")]
    data_from: Option<NodeName>,

    #[command(flatten)]
    recovery: Recovery,
}

pub fn run(Args { mapping, rebuild, data_from, recovery }: Args) -> Outcome {
    recovery.run(Order::Rescue { data_from, rebuild }, mapping.as_deref(), Options::choosing(None))
}
