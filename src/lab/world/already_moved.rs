//! The mistake that a scenario can start from: all addresses changed at once, by hand.

use std::sync::Arc;

use anyhow::{Context, Result};
use futures::future::try_join_all;

use super::World;
use crate::lab::config::{Config, generate};
use crate::lab::control::SEED_SIZE;
use crate::lab::net::Barrier;
use crate::lab::node::ServiceId;
use crate::lab::scenario::AlreadyMoved;
use crate::lab::talos;

/// How many keys the member named in `behind` lacks.
const MISSED_KEYS: u64 = 20;

pub async fn apply(world: &World, how: &AlreadyMoved) -> Result<()> {
    let machines = &world.machines;
    let behind = machines.iter().find(|machine| how.behind.as_deref() == Some(machine.name()));
    if let Some(machine) = behind {
        machine.set_cut(world, true).await?;
        world.env.witness.seed(MISSED_KEYS, SEED_SIZE).await?;
    }

    let mut after = world.env.scenario.clone();
    let mut moved = Vec::new();
    for (node, machine) in after.nodes.iter_mut().zip(machines) {
        if let Some(addresses) = how.addresses.get(&node.name) {
            node.addresses.clone_from(addresses);
            moved.push((machine, node.clone()));
            // Otherwise the first to move could still tell the others where it went.
            machine.set_cut(world, true).await?;
        }
    }
    if how.apart {
        let left = moved.iter().flat_map(|(machine, _)| &machine.hardware.spec.addresses);
        let gone = left.map(|net| Barrier::Gone(net.trunc()));
        world.raise(&Vec::from_iter(gone.chain([Barrier::NoSharedLink]))).await?;
    }
    try_join_all(moved.iter().map(async |(machine, node)| {
        let text = generate::machine_config(&after, node, &world.env.secrets)?;
        world.env.log.keep_config(&node.name, "already_moved", text.as_bytes());
        let config = Config::parse(text.as_bytes(), after.talos, &machine.hardware.nics)?;
        talos::readdress(&machine.next_boot(None).await?, Arc::new(config)).await;
        anyhow::Ok(())
    }))
    .await?;
    for machine in machines {
        machine.set_cut(world, false).await?;
    }

    let members = moved.iter().filter(|(_, node)| node.role.runs_etcd());
    try_join_all(members.map(async |(machine, _)| {
        let mut node = machine.next_boot(None).await?;
        if how.rebooted {
            node = machine.next_boot(Some(&machine.reboot()?)).await?;
            node.until(|state| state.runs(ServiceId::Apid)).await;
        }
        node.until(|state| state.runs(ServiceId::Etcd) && state.member.is_none()).await;
        anyhow::Ok(())
    }))
    .await
    .map(drop)
    .context("cannot set up `already_moved`")
}
