//! Emulates the Machine controller and for the machines themselves, and watches for two of
//! them with one address.

use anyhow::Result;
use serde_json::{Value, json};

use super::objects::Objects;
use super::openstack::Neutron;
use super::{Round, proxmox, span};
use crate::lab::host::Json;

pub const FINALIZER: &str = "machine.cluster.x-k8s.io";
/// On an infrastructure machine: what it booted with, and keeps for life.
const ADDRESSES: &str = "lab.reip/addresses";
const LINKS: &str = "lab.reip/links";
const NAMESERVERS: &str = "lab.reip/nameservers";
/// On a Cluster: a range from which machines cannot reach it, so that they never get a node.
const UNREACHABLE: &str = "lab.reip/unreachable";

pub async fn reconcile(round: Round<'_>, neutron: &Neutron) -> Result<()> {
    let Round { objects, snapshot, log } = round;
    let running = snapshot.all("ProxmoxMachine").iter().filter_map(|vm| vm.annotation(ADDRESSES));
    let mut in_use: Vec<String> = running.flat_map(str::split_whitespace).map(Into::into).collect();

    for machine in snapshot.unpaused("Machine") {
        let vm = snapshot.follow(machine, &machine["spec"]["infrastructureRef"]);
        if machine.is_deleting() {
            if let Some(vm) = vm {
                objects.delete(vm).await?;
            }
            objects.set_finalizer(machine, FINALIZER, false).await?;
            log.write(machine.name(), "deleted");
            continue;
        }
        let Some((vm, cluster)) = vm.zip(snapshot.cluster_of(machine)) else { continue };
        if let Some(addresses) = vm.annotation(ADDRESSES) {
            join(objects, cluster, machine, addresses).await?;
            continue;
        }
        let Some(site) = snapshot.follow(cluster, &cluster["spec"]["infrastructureRef"]) else {
            continue;
        };
        let (leases, servers) = match neutron.nameservers(site) {
            Some(servers) => (Some(Vec::new()), servers),
            None => (proxmox::addresses(round, site, vm).await?, proxmox::nameservers(site, vm)),
        };
        let Some(leases) = leases else { continue };
        let (addresses, links): (Vec<_>, Vec<_>) =
            leases.into_iter().map(|lease| (lease.address, lease.link)).unzip();
        for address in addresses.iter().filter(|address| in_use.contains(address)) {
            log.write(machine.name(), format_args!("CONFLICT: another machine has {address}"));
        }
        let servers = servers.list().iter().map(Json::text).collect::<Vec<_>>().join(" ");
        let own = addresses.join(" ");
        let booted = json!({ADDRESSES: own, LINKS: links.join(", "), NAMESERVERS: servers});
        objects.patch(vm, json!({"metadata": {"annotations": booted}})).await?;
        log.write(machine.name(), format_args!("boots with [{own}], DNS [{servers}]"));
        in_use.extend(addresses);
    }
    Ok(())
}

async fn join(objects: &Objects, cluster: &Value, machine: &Value, addresses: &str) -> Result<()> {
    let unreachable = cluster.annotation(UNREACHABLE).and_then(span::parse);
    let mut addresses = addresses.split_whitespace().flat_map(str::parse::<std::net::IpAddr>);
    if unreachable.is_some_and(|span| addresses.any(|address| span.contains(&address))) {
        return Ok(());
    }
    objects.set_status(machine, json!({"nodeRef": {"name": machine.name()}})).await
}
