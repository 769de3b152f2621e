//! `reip rescue`.

use std::path::PathBuf;

use super::flags::{Common, Limits};
use super::terminal::Terminal;
use super::{load, runtime};
use crate::model::{NodeName, Outcome};
use crate::talos_move::commands::{RescueOptions, open_if_present};

/// Repair a cluster whose network has changed already; needs no state file and no quorum
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  reip rescue -n 192.168.10.0/24 --dry-run")]
pub struct Args {
    /// What reip cannot find out by itself, such as the address of a new router
    mapping: Option<PathBuf>,

    /// Only say what happened and what would be done
    #[arg(long)]
    dry_run: bool,

    /// Go on with the most advanced member alone, without trying to bring the old addresses back
    #[arg(long)]
    rebuild: bool,
    /// The node that has the real data, where the nodes hold that of different etcd clusters
    #[arg(long, value_name = "NODE")]
    data_from: Option<NodeName>,
    #[command(flatten)]
    common: Common,

    #[command(flatten)]
    limits: Limits,
}

pub fn run(Args { mapping, dry_run, rebuild, data_from, common, limits }: Args) -> Outcome {
    runtime::block_on(common.verbose, async {
        let wanted = mapping.as_deref().map(load::wanted).transpose()?;
        let store = open_if_present(&common.state)?;
        let file = mapping.map(|file| file.display().to_string());
        let (wanted, data_from) = (wanted.as_ref(), data_from.as_ref());
        let connection = &common.connection();
        let options = RescueOptions {
            wanted,
            file: file.as_deref(),
            connection,
            data_from,
            rebuild,
            dry_run,
        };
        Terminal::new(&common).context(Some(&limits))?.rescue(store.as_ref(), options).await
    })
}
