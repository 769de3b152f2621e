//! `reip init`.

use std::process::ExitCode;

use ipnet::IpNet;

use super::flags::{Common, computer};
use super::{Outcome, Stop, print, runtime};
use crate::model::refuse;
use crate::output::mapping_draft;
use crate::talos_move::inspect::inspect;

/// Print a draft mapping with every address that the cluster uses
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  reip init --to 192.168.10.0/24 > mapping.yaml")]
pub struct Args {
    /// The subnet to move from, where the nodes are in more than one; once for each IP family
    #[arg(long, value_name = "SUBNET", value_delimiter = ',', requires = "to")]
    from: Vec<IpNet>,

    /// The subnet to move to; once for each IP family
    #[arg(long, value_name = "SUBNET", value_delimiter = ',')]
    to: Vec<IpNet>,

    #[command(flatten)]
    common: Common,
}

pub fn run(Args { from, to, common }: Args) -> Outcome {
    runtime::block_on(&common, async {
        if let Some(host) = to.iter().chain(&from).find(|subnet| **subnet != subnet.trunc()) {
            refuse!("{host} is an address; the subnet is {}", host.trunc());
        }
        let talosconfig = common.talosconfig()?;
        let inspection = inspect(&computer(&talosconfig)?, &common.seeds(&talosconfig), None)
            .await
            .map_err(Stop::refused)?;
        print(mapping_draft(&inspection.inventory, &from, &to).map_err(Stop::refused)?)?;
        Ok(ExitCode::SUCCESS)
    })
}
