//! Would each node still reach its gateway, its servers and the other nodes?

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;

use crate::cluster::{Address, NodeName, Origin};
use crate::config::{Link, Role};
use crate::plan::{Finding, Pin, Request, Target, Uses};

/// Servers without which a node does not boot, join or pull images.
const VITAL: [Role; 5] =
    [Role::Resolver, Role::TimeServer, Role::Registry, Role::DiskUnlock, Role::Endpoint];

/// The nodes that share one problem with one address, so that it is reported once.
type Shared = BTreeMap<(IpAddr, Role), Vec<NodeName>>;

pub(super) fn check(request: &Request<'_>, targets: &[Target<'_>], findings: &mut Vec<Finding>) {
    let (mut off_link, mut left_behind) = (Shared::new(), Shared::new());
    for target in targets {
        check_own(request, target, findings);
        check_neighbours(target, targets, findings);
        for (shared, problems) in [
            (&mut off_link, off_link_of(target)),
            (&mut left_behind, left_behind_by(request, target)),
        ] {
            for problem in problems {
                let nodes = shared.entry(problem).or_default();
                if nodes.last() != Some(target.name()) {
                    nodes.push(target.name().clone());
                }
            }
        }
    }
    let uses = Uses::of(request.inventory);
    findings.extend(off_link.into_iter().map(|((address, role), nodes)| {
        let leads_here =
            |old: &IpAddr| request.mapping.address(*old).is_some_and(|moved| moved.to == address);
        Finding::OffLink {
            role,
            address,
            was: uses.hosts.keys().copied().find(leads_here).unwrap_or(address),
            nodes,
        }
    }));
    findings.extend(left_behind.into_iter().map(|((address, role), nodes)| Finding::LeftBehind {
        role,
        address,
        nodes,
    }));
}

fn check_own(request: &Request<'_>, target: &Target<'_>, findings: &mut Vec<Finding>) {
    let (node, after) = (|| target.name().clone(), target.after());
    let new_vips = target
        .vips()
        .filter(|vip| target.before().links.iter().all(|link| !link.vips.contains(vip)));
    let in_its_subnet = |vip: IpAddr| {
        let subnet = target.addresses.iter().find(|net| net.contains(&vip));
        subnet.and_then(|net| IpNet::new(vip, net.prefix_len()).ok()).unwrap_or(vip.into())
    };
    for net in target.renumbered.iter().map(|(_, new)| *new).chain(new_vips.map(in_its_subnet)) {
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
    let is_fixed = |own: &Address| !matches!(own.origin, Origin::Config | Origin::Dhcp);
    if !target.will_hold(target.to()) && !target.node.addresses.iter().any(is_fixed) {
        findings.push(Finding::AddressMissing { node: node(), address: target.to() });
    }
    if after.hostname != target.base.settings().hostname
        && after.hostname.as_ref() != Some(&target.node.hostname.value)
    {
        findings.push(Finding::Renames { node: node() });
    }
    if target.pins.contains(&Pin::StaticAddress) {
        let leased = target
            .node
            .other_routes
            .iter()
            .filter(|route| route.origin == Origin::Dhcp && route.gateway.is_some());
        let destinations = leased.filter_map(|route| route.destination);
        findings.extend(
            destinations.map(|destination| Finding::LeasedRoute { node: node(), destination }),
        );
    }
    if !request.options.carry && target.to() != target.node.address {
        if !request.inventory.operator.contains_key(&target.to()) {
            findings.push(Finding::NoRoute { node: node(), address: target.to() });
        }
        if !target.stays_on_its_link() {
            findings.push(Finding::Untried { node: node() });
        }
    }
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

/// Gateways and VIPs that are outside their link, and were not before.
fn off_link_of(target: &Target<'_>) -> Vec<(IpAddr, Role)> {
    let strays = |links: &[Link], all: &[IpNet]| {
        let mut strays = Vec::new();
        for link in links {
            let gateways =
                link.routes.iter().filter_map(|route| Some((route.gateway?, Role::Gateway)));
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
    };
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

fn left_behind_by(request: &Request<'_>, target: &Target<'_>) -> Vec<(IpAddr, Role)> {
    let vital =
        target.config.mentions().into_iter().filter(|mention| VITAL.contains(&mention.role));
    let is_left = |address: &IpAddr| {
        target.node.addresses.iter().any(|own| own.net.contains(address))
            && !target.addresses.iter().any(|net| net.contains(address))
            && !(request.mapping.keeps(*address) && has_route(target, *address))
    };
    vital
        .filter_map(|mention| Some((mention.value.host().filter(is_left)?, mention.role)))
        .collect()
}

fn has_route(target: &Target<'_>, address: IpAddr) -> bool {
    let serves = |destination: Option<IpNet>, gateway: Option<IpAddr>| match destination {
        Some(destination) => destination.contains(&address),
        None => gateway.is_none_or(|gateway| gateway.is_ipv4() == address.is_ipv4()),
    };
    let mut configured = target.after().links.iter().flat_map(|link| &link.routes);
    target.addresses.iter().any(|net| net.contains(&address))
        || configured.any(|route| serves(route.destination, route.gateway))
        || target.node.other_routes.iter().any(|route| serves(route.destination, route.gateway))
}

/// Every node needs the control planes; whether a router then forwards is beyond a config.
fn check_neighbours(target: &Target<'_>, all: &[Target<'_>], findings: &mut Vec<Finding>) {
    for other in all.iter().take_while(|other| other.node.is_control_plane()) {
        let addresses = other.peers();
        let is_cut_off = (target.moves() || other.moves())
            && target
                .node
                .addresses
                .iter()
                .any(|own| other.node.peers.iter().any(|peer| own.net.contains(peer)))
            && !addresses.iter().any(|address| has_route(target, *address));
        if let Some(address) = addresses.first().filter(|_| is_cut_off) {
            return findings.push(Finding::Disconnected {
                node: target.name().clone(),
                other: other.name().clone(),
                address: *address,
            });
        }
    }
}
