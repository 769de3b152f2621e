//! Stands in for the Machine controller and for the machines themselves, and watches for two of
//! them with one address.

use anyhow::Result;
use serde_json::{Value, json};

use super::objects::{Objects, Snapshot, annotation, is_deleting, items, name, text};
use super::openstack::Neutron;
use super::{proxmox, span};
use crate::lab::world::journal::Journal;

pub const FINALIZER: &str = "machine.cluster.x-k8s.io";
/// On an infrastructure machine: what it booted with, and keeps for life.
const ADDRESSES: &str = "lab.reip/addresses";
const LINKS: &str = "lab.reip/links";
const NAMESERVERS: &str = "lab.reip/nameservers";
/// On a Cluster: a range from which machines cannot reach it, so that they never get a node.
const UNREACHABLE: &str = "lab.reip/unreachable";

pub async fn reconcile(
    objects: &Objects,
    world: &Snapshot,
    neutron: &Neutron,
    journal: &Journal,
) -> Result<()> {
    let running = world.all("ProxmoxMachine").iter().filter_map(|vm| annotation(vm, ADDRESSES));
    let mut in_use: Vec<String> = running.flat_map(str::split_whitespace).map(Into::into).collect();

    for machine in world.all("Machine").iter().filter(|machine| !world.is_paused(machine)) {
        let vm = world.follow(machine, &machine["spec"]["infrastructureRef"]);
        if is_deleting(machine) {
            if let Some(vm) = vm {
                objects.delete(vm).await?;
            }
            objects.set_finalizer(machine, FINALIZER, false).await?;
            journal.log(name(machine), "deleted");
            continue;
        }
        let Some((vm, cluster)) = vm.zip(world.cluster_of(machine)) else { continue };
        if let Some(addresses) = annotation(vm, ADDRESSES) {
            join(objects, cluster, machine, addresses).await?;
            continue;
        }
        let Some(site) = world.follow(cluster, &cluster["spec"]["infrastructureRef"]) else {
            continue;
        };
        let (leases, servers) = match neutron.nameservers(site) {
            Some(servers) => (Some(Vec::new()), servers),
            None => (
                proxmox::addresses(objects, world, site, vm).await?,
                proxmox::nameservers(site, vm),
            ),
        };
        let Some(leases) = leases else { continue };
        let (addresses, links): (Vec<_>, Vec<_>) =
            leases.into_iter().map(|lease| (lease.address, lease.link)).unzip();
        for address in addresses.iter().filter(|address| in_use.contains(address)) {
            journal.log(name(machine), format_args!("CONFLICT: another machine has {address}"));
        }
        let servers = items(servers).iter().map(text).collect::<Vec<_>>().join(" ");
        let booted =
            json!({ADDRESSES: addresses.join(" "), LINKS: links.join(", "), NAMESERVERS: servers});
        objects.patch(vm, json!({"metadata": {"annotations": booted}})).await?;
        journal.log(
            name(machine),
            format_args!("boots with [{}], DNS [{servers}]", addresses.join(" ")),
        );
        in_use.extend(addresses);
    }
    Ok(())
}

async fn join(objects: &Objects, cluster: &Value, machine: &Value, addresses: &str) -> Result<()> {
    let unreachable = annotation(cluster, UNREACHABLE).and_then(span::parse);
    let is_cut_off = |address: &str| {
        unreachable
            .as_ref()
            .zip(address.parse::<std::net::IpAddr>().ok())
            .is_some_and(|(span, address)| span.contains(&address))
    };
    if addresses.split_whitespace().any(is_cut_off) {
        return Ok(());
    }
    objects.set_status(machine, json!({"nodeRef": {"name": name(machine)}})).await
}
