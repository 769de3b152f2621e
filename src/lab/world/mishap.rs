//! The mistake that a scenario can start from: all addresses changed at once, by hand.

use std::sync::Arc;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use ipnet::IpNet;

use super::{Machine, World};
use crate::lab::net::Barrier;
use crate::lab::scenario::Mishap;
use crate::lab::talos::Config;
use crate::lab::{SEED_SIZE, generate};

/// How far a member that is behind is behind.
const MISSED_KEYS: u64 = 20;

pub async fn befall(world: &Arc<World>, machines: &[Arc<Machine>], mishap: &Mishap) -> Result<()> {
    let behind = machines.iter().find(|machine| mishap.behind.as_ref() == Some(&machine.spec.name));
    if let Some(machine) = behind {
        machine.set_cut(world, true).await?;
        world.witness.seed(MISSED_KEYS, SEED_SIZE).await?;
    }

    let mut after = world.scenario.clone();
    let mut moved = Vec::new();
    for (node, machine) in after.nodes.iter_mut().zip(machines) {
        if let Some(addresses) = mishap.moved.get(&node.name) {
            node.addresses.clone_from(addresses);
            moved.push((machine, node.clone()));
            // Or the first to move could still tell the others where it went.
            machine.set_cut(world, true).await?;
        }
    }
    if mishap.apart {
        let left = moved.iter().flat_map(|(machine, _)| &machine.spec.addresses).map(IpNet::trunc);
        world
            .raise(&Vec::from_iter(left.map(Barrier::Gone).chain([Barrier::NoSharedLink])))
            .await?;
    }
    try_join_all(moved.iter().map(async |(machine, node)| {
        let text = generate::machine_config(&after, node, &world.secrets)?;
        world.journal.keep_config(&node.name, "mishap", text.as_bytes());
        let config = Config::parse(text.as_bytes(), after.talos, &machine.nics)?;
        machine.next_console(None).await?.readdress(Arc::new(config)).await;
        anyhow::Ok(())
    }))
    .await?;
    for machine in machines {
        machine.set_cut(world, false).await?;
    }

    let members = moved.iter().filter(|(_, node)| node.role.runs_etcd());
    try_join_all(members.map(async |(machine, _)| {
        let mut console = machine.next_console(None).await?;
        if mishap.rebooted {
            console.reboot();
            console = machine.next_console(Some(&console)).await?;
            console.until_api_answers().await;
        }
        console.until_etcd_runs_without_quorum().await;
        anyhow::Ok(())
    }))
    .await
    .map(drop)
    .context("the mishap did not happen")
}
