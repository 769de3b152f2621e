//! Would each node's own addresses, gateways and VIPs fit its links?

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;

use super::shared;
use crate::config::{Link, Role, Settings};
use crate::mapping::{Mapping, New, Value};
use crate::model::NodeName;
use crate::talos_move::plan::inherited::provided;
use crate::talos_move::plan::{Finding, Pin, Request, Target};
use crate::talos_move::runbook::Provided;

pub(super) fn check(request: &Request<'_>, targets: &[Target<'_>], findings: &mut Vec<Finding>) {
    for target in targets {
        check_own(target, findings);
    }
    let changes_arguments =
        |own: &&Target<'_>| own.before().kernel_arguments != own.after().kernel_arguments;
    let nodes =
        Vec::from_iter(targets.iter().filter(changes_arguments).map(|own| own.name().clone()));
    findings.extend((!nodes.is_empty()).then_some(Finding::KernelArguments { nodes }));
    check_patched_addresses(targets, findings);
    check_prefixes(request.mapping, targets, findings);
    let strays = shared(targets, |target| {
        let strays = off_link_of(target).into_iter();
        let strays =
            strays.map(|(address, role)| (address, role, predecessor(target, address, role)));
        strays.chain(off_the_provided_link(target))
    });
    findings.extend(strays.into_iter().map(|((address, role, was), nodes)| Finding::OffLink {
        role,
        address,
        was,
        nodes,
    }));
}

/// The gateways that the platform would give, with what each was.
fn off_the_provided_link(target: &Target<'_>) -> Vec<(IpAddr, Role, IpAddr)> {
    let Some((old, new)) = provided(target.node).zip(target.provided.as_ref()) else {
        return Vec::new();
    };
    let is_near =
        |own: &Provided, gateway: &IpAddr| own.addresses.iter().any(|net| net.contains(gateway));
    let gateways = old.gateways.iter().zip(&new.gateways);
    let lost = gateways.filter(|(was, is)| is_near(&old, was) && !is_near(new, is));
    lost.map(|(was, is)| (*is, Role::Gateway, *was)).collect()
}

fn predecessor(target: &Target<'_>, address: IpAddr, role: Role) -> IpAddr {
    let new = address.to_string();
    let change = target.changes.iter().find(|change| change.role == role && change.new == new);
    change.and_then(|change| change.host).unwrap_or(address)
}

/// What the pairs would merge has been found already, but a patch can give any address.
fn check_patched_addresses(targets: &[Target<'_>], findings: &mut Vec<Finding>) {
    let mut holders = BTreeMap::new();
    for target in targets {
        holders.extend(
            target
                .node
                .addresses
                .iter()
                .map(|own| (target.successor(own.net.addr()), target.name())),
        );
    }
    for target in targets.iter().filter(|target| target.pins.contains(&Pin::Patch)) {
        let own = target.node.addresses.iter().map(|own| target.successor(own.net.addr()));
        let own: BTreeSet<_> = own.collect();
        for address in
            target.addresses.iter().map(IpNet::addr).filter(|address| !own.contains(address))
        {
            let other =
                holders.insert(address, target.name()).filter(|other| *other != target.name());
            findings.extend(other.map(|other| Finding::SharedAddress {
                node: target.name().clone(),
                other: other.clone(),
                address,
            }));
        }
    }
}

/// An interface takes the length of its subnet pair. Where both sides have the same, whoever wrote
/// the pair hardly meant to change any.
fn check_prefixes(mapping: &Mapping, targets: &[Target<'_>], findings: &mut Vec<Finding>) {
    let subnets = mapping.pairs().iter().filter_map(|pair| match (pair.old, pair.new) {
        (Value::Subnet(old), New::Subnet(new)) => Some((old, new, pair.line)),
        _ => None,
    });
    let subnets: Vec<_> = subnets.collect();
    let line_of = |from: IpNet, to: IpNet| {
        if let New::Interface(_) = mapping.pair_for(Value::Address(from.addr()))?.new {
            return None;
        }
        let is_it =
            |old: &IpNet, new: &IpNet| old.contains(&from.addr()) && new.contains(&to.addr());
        let (old, new, line) = subnets.iter().rfind(|(old, new, _)| is_it(old, new))?;
        (old.prefix_len() == new.prefix_len()).then_some(*line)
    };
    let mut by_link = BTreeMap::new();
    for target in targets {
        for &(from, to) in &target.renumbered {
            if from.prefix_len() != to.prefix_len()
                && let Some(line) = line_of(from, to)
            {
                let (.., nodes) =
                    by_link.entry((line, from.trunc())).or_insert((from, to, Vec::new()));
                nodes.push(target.name().clone());
            }
        }
    }
    findings.extend(
        by_link.into_iter().map(|((line, _), (from, to, nodes))| Finding::PrefixChanges {
            line,
            from,
            to,
            nodes,
        }),
    );
}

fn check_own(target: &Target<'_>, findings: &mut Vec<Finding>) {
    let (node, after) = (|| target.name().clone(), target.after());
    let new_vips = target.vips().filter(|vip| target.before().vips().all(|old| old != *vip));
    let in_its_subnet = |vip: IpAddr| {
        let subnet = target.addresses.iter().find(|net| net.contains(&vip));
        subnet.and_then(|net| IpNet::new(vip, net.prefix_len()).ok()).unwrap_or(vip.into())
    };
    let is_new = |net: &IpNet| target.node.addresses.iter().all(|own| own.net != *net);
    for net in target.addresses.iter().copied().filter(is_new).chain(new_vips.map(in_its_subnet)) {
        let address = net.addr();
        // A /31 and a /32 have no such addresses, and IPv6 has no broadcast.
        let is_edge = address == net.network() || (address.is_ipv4() && address == net.broadcast());
        if is_edge && net.max_prefix_len() - net.prefix_len() > 1 {
            findings.push(Finding::NotAHost { node: node(), address: net });
        }
        for (role, ranges) in
            [(Role::PodRange, &after.pod_subnets), (Role::ServiceRange, &after.service_subnets)]
        {
            let around = ranges.iter().filter(|range| range.contains(&address));
            findings.extend(around.map(|range| Finding::InsideClusterRange {
                node: node(),
                address,
                role,
                range: *range,
            }));
        }
    }
    if !target.will_hold(target.to()) {
        findings.push(Finding::AddressMissing { node: node(), address: target.to() });
    }
    if after.hostname != target.base.settings().hostname
        && !after.hostname.as_deref().is_some_and(|name| {
            [&target.node.hostname.value, target.name().as_str()].contains(&name)
        })
    {
        findings.push(Finding::Renames { node: node() });
    }
    let known = target.node.config.unconfigured_parents();
    let down = target.config.unconfigured_parents().into_iter().filter(|own| !known.contains(own));
    findings.extend(down.map(|link| Finding::ParentDown { node: node(), link: link.into() }));
    for net in after.networks().filter(|net| net.prefix_len() < net.max_prefix_len()) {
        let holders = |settings: &Settings| {
            let links = settings.links.iter().filter(|link| link.has(net.addr()));
            Vec::from_iter(links.map(|link| link.name.clone()))
        };
        let links = holders(after);
        if links.len() > holders(target.before()).len().max(1) {
            findings.push(Finding::OnTwoLinks { node: node(), address: net.addr(), links });
        }
    }
}

/// What the node would lose with each lease that its patch ends.
pub(super) fn ended_leases<'t>(target: &'t Target<'_>) -> impl Iterator<Item = Finding> + 't {
    target.ended_leases.iter().filter_map(|own| {
        let mut routes = target.node.other_routes.iter();
        let is_routed = routes.any(|route| route.link == own.link && route.destination.is_none());
        let keeps_address = target.will_hold(target.successor(own.net.addr()));
        let loses_gateway = is_routed && target.config.default_gateways().is_empty();
        let (node, link, address) = (target.name().clone(), own.link.clone(), own.net.addr());
        let is_needed = address == target.node.address
            || target.node.peers.contains(&address)
            || target.node.kubelet.contains(&address);
        ((is_needed && !keeps_address) || loses_gateway).then_some(Finding::EndsDhcp {
            node,
            link,
            address,
            keeps_address,
        })
    })
}

/// Whether a link reaches an address without a gateway.
fn is_on(link: &Link, address: IpAddr) -> bool {
    let direct = link
        .routes
        .iter()
        .filter(|route| route.gateway.is_none())
        .filter_map(|route| route.destination);
    link.addresses.iter().copied().chain(direct).any(|net| net.contains(&address))
}

/// Gateways and VIPs that are outside their link. `all` are the node's addresses.
fn strays(links: &[Link], all: &[IpNet]) -> Vec<(IpAddr, Role)> {
    let mut strays = Vec::new();
    for link in links {
        let gateways = link.routes.iter().filter_map(|route| Some((route.gateway?, Role::Gateway)));
        for (address, role) in gateways.chain(link.vips.iter().map(|vip| (*vip, Role::Vip))) {
            // The config does not know a leased address, nor which link an alias names.
            let elsewhere = (link.dhcp || link.addresses.is_empty())
                && all.iter().any(|net| net.contains(&address));
            let link_local =
                matches!(address, IpAddr::V6(address) if address.is_unicast_link_local());
            if !is_on(link, address) && !elsewhere && !link_local {
                strays.push((address, role));
            }
        }
    }
    strays
}

/// The gateways and VIPs that are outside their link now, and that the new configs still name.
pub(super) fn stale(targets: &[Target<'_>]) -> BTreeMap<(IpAddr, Role), Vec<NodeName>> {
    shared(targets, |target| {
        let (new, all) = (off_link_of(target), strays(&target.after().links, &target.addresses));
        all.into_iter().filter(move |stray| !new.contains(stray))
    })
}

/// The strays that the new config adds.
fn off_link_of(target: &Target<'_>) -> Vec<(IpAddr, Role)> {
    let old: Vec<_> = target.node.addresses.iter().map(|own| own.net).collect();
    let before = strays(&target.before().links, &old);
    let mut after = strays(&target.after().links, &target.addresses);
    let grew = |role: Role| {
        let count =
            |strays: &[(IpAddr, Role)]| strays.iter().filter(|(_, own)| *own == role).count();
        count(&after) > count(&before)
    };
    let worse: Vec<_> = [Role::Gateway, Role::Vip].into_iter().filter(|role| grew(*role)).collect();
    after.retain(|stray| worse.contains(&stray.1) && !before.contains(stray));
    after
}
