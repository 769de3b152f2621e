//! Could this computer follow the nodes to their new addresses?

use std::collections::HashMap;
use std::net::IpAddr;

use ipnet::IpNet;

use super::shared;
use crate::model::Vlan;
use crate::talos_move::plan::{Finding, Request, Target};

pub(super) fn check(request: &Request<'_>, targets: &[Target<'_>], findings: &mut Vec<Finding>) {
    let inventory = request.inventory;
    let is_followed = |own: &Target<'_>| {
        own.to() != own.node.address && !own.node.is_forwarded && !request.options.carry
    };
    if inventory.access.is_proxied {
        return findings.extend(targets.iter().any(is_followed).then_some(Finding::Proxied));
    }
    let no_route =
        |own: &&Target<'_>| is_followed(own) && !inventory.operator.contains_key(&own.to());
    if targets.iter().any(|own| no_route(&own)) {
        let mut commands = HashMap::new();
        return findings.extend(targets.iter().filter(no_route).map(|own| {
            let command = commands.entry((subnet(own), own.vlan()));
            let command = command.or_insert_with(|| way_there(request, targets, own)).clone();
            Finding::NoRoute { node: own.name().clone(), address: own.to(), command }
        }));
    }
    // A default route leads everywhere, so only an answer shows that it leads there.
    let silent = shared(targets, |target| {
        let (subnet, source) = (subnet(target)?, inventory.operator.get(&target.to())?);
        let is_new = target.node.addresses.iter().all(|own| !own.net.contains(&target.to()));
        let answers = inventory.occupied.iter().any(|address| subnet.contains(address));
        (is_followed(target) && is_new && !subnet.contains(source) && !answers).then_some(subnet)
    });
    for (subnet, nodes) in silent.into_iter().filter(|_| request.recovery.is_none()) {
        let first = targets.iter().find(|own| nodes.first() == Some(own.name()));
        findings.extend(
            first
                .map(|own| Finding::NoAnswer { subnet, command: way_there(request, targets, own) }),
        );
    }
}

fn subnet(target: &Target<'_>) -> Option<IpNet> {
    target.addresses.iter().find(|net| net.addr() == target.to()).map(IpNet::trunc)
}

/// The command that gives this computer an address there, on the link by which it reaches the nodes.
fn way_there(request: &Request<'_>, targets: &[Target<'_>], target: &Target<'_>) -> String {
    let is_taken = |address: &IpAddr| {
        targets.iter().any(|own| own.will_hold(*address) || own.vips().any(|vip| vip == *address))
            || target.config.default_gateways().contains(address)
    };
    // The last address is often a router's.
    let free = subnet(target).and_then(|subnet| {
        let address = subnet.hosts().rev().skip(1).find(|address| !is_taken(address))?;
        IpNet::new(address, subnet.prefix_len()).ok()
    });
    let free = free.map_or("ADDRESS/N".into(), |net| net.to_string());
    let link = request.inventory.access.link.as_deref().unwrap_or("INTERFACE");
    match target.vlan() {
        Some(Vlan::Tagged(id)) => format!(
            "`sudo ip link add vlan{id} up link {link} type vlan id {id}` and `sudo ip address add {free} dev vlan{id}`"
        ),
        Some(Vlan::Untagged) | None => format!("`sudo ip address add {free} dev {link}`"),
    }
}
