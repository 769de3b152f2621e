//! Would each node still find its cluster endpoint and the servers that it names?

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::routes::Routes;
use super::shared;
use crate::config::Role;
use crate::mapping::Mapping;
use crate::model::NodeName;
use crate::talos_move::inventory::Origin;
use crate::talos_move::plan::survivor::Endpoint;
use crate::talos_move::plan::{Finding, Request, Target};

/// Without these a node does not boot, join or pull images.
const VITAL: [Role; 5] =
    [Role::Resolver, Role::TimeServer, Role::Registry, Role::DiskUnlock, Role::Endpoint];
/// These may be dialled, as a proxy or a log server is.
const OTHER: [Role; 4] = [Role::External, Role::HostEntry, Role::Flag, Role::FreeText];

/// One address on the old network, and who needs it for what.
#[derive(Default)]
struct Left {
    roles: BTreeSet<Role>,
    nodes: Vec<NodeName>,
    is_unrouted: bool,
}

pub(super) fn check(request: &Request<'_>, targets: &[Target<'_>], findings: &mut Vec<Finding>) {
    check_endpoints(targets, findings);
    check_named(request.mapping, targets, findings);
    let inherited = shared(targets, |target| inherited(request.mapping, target));
    findings.extend(inherited.into_iter().map(|((address, role, origin), nodes)| {
        Finding::InheritedServer { role, address, origin, nodes }
    }));
}

/// A worker that boots asks trustd for its certificate, at the endpoint or by way of it.
fn check_endpoints(targets: &[Target<'_>], findings: &mut Vec<Finding>) {
    let control_planes = || targets.iter().filter(|target| target.node.is_control_plane());
    let Some(first) = control_planes().next() else { return };
    let (control_plane, port) = (first.to(), first.after().api_port);
    let workers = targets.iter().filter(|target| !target.node.is_control_plane());
    let dead: BTreeSet<_> = (control_planes().flat_map(Target::retired))
        .chain(control_planes().flat_map(|own| own.before().vips()))
        .chain(workers.map(Target::to))
        .collect();
    let outside = shared(targets, |target| {
        let endpoint = target.after().endpoint_address()?;
        let is_new = target.before().endpoint_address() != Some(endpoint);
        let is_outside = matches!(Endpoint::of(target, targets), Endpoint::Outside(_));
        let is_doubtful = is_new && !target.node.is_control_plane();
        (is_outside && (dead.contains(&endpoint) || is_doubtful)).then_some(endpoint)
    });
    findings.extend(outside.into_iter().map(|(endpoint, nodes)| match dead.contains(&endpoint) {
        true => Finding::DeadEndpoint { endpoint, control_plane, port, nodes },
        false => Finding::ForeignEndpoint { endpoint, nodes },
    }));
}

fn check_named(mapping: &Mapping, targets: &[Target<'_>], findings: &mut Vec<Finding>) {
    // The fix of these findings settles every other use of their address.
    let reported = findings.iter().filter_map(|finding| {
        let (Finding::OffLink { address, .. } | Finding::DeadEndpoint { endpoint: address, .. }) =
            finding
        else {
            return None;
        };
        Some(*address)
    });
    let reported: BTreeSet<_> = reported.collect();
    let own =
        targets.iter().flat_map(|target| target.candidates().into_iter().chain(target.vips()));
    let own: BTreeSet<_> = own.collect();

    let mut left: BTreeMap<IpAddr, Left> = BTreeMap::new();
    for target in targets.iter().filter(|target| target.needs_reboot) {
        let routes = Routes::after(target);
        let mentions = target.config.mentions().into_iter();
        let named = mentions.filter_map(|mention| Some((mention.value.host()?, mention.role)));
        let endpoint = target.after().endpoint_address().map(|address| (address, Role::Endpoint));
        for (address, role) in named.chain(endpoint) {
            let is_dialled = VITAL.contains(&role) || OTHER.contains(&role);
            if !is_dialled || !leaves(target, address) || reported.contains(&address) {
                continue;
            }
            let is_routed = routes.reach(address);
            if is_routed && (mapping.keeps(address) || own.contains(&address)) {
                continue;
            }
            let entry = left.entry(address).or_default();
            entry.roles.insert(role);
            entry.is_unrouted |= !is_routed;
            if entry.nodes.last() != Some(target.name()) {
                entry.nodes.push(target.name().clone());
            }
        }
    }
    findings.extend(left.into_iter().map(|(address, Left { roles, nodes, is_unrouted })| {
        match VITAL.iter().any(|role| roles.contains(role)) {
            true => Finding::LeftBehind { address, roles, is_routed: !is_unrouted, nodes },
            false => Finding::StillNamed { address, roles, nodes },
        }
    }));
}

/// Servers from the kernel command line or the platform, which no pair can move.
fn inherited(mapping: &Mapping, target: &Target<'_>) -> Vec<(IpAddr, Role, Origin)> {
    let (node, after) = (target.node, target.after());
    let resolvers = (node.resolvers.value.iter().filter(|_| after.nameservers.is_empty()))
        .map(|server| (*server, Role::Resolver, node.resolvers.origin));
    let clocks = (node.time_servers.value.iter().filter(|_| after.ntp.is_empty()))
        .filter_map(|server| Some((server.address()?, Role::TimeServer, node.time_servers.origin)));
    let is_lost = |(address, _, origin): &(IpAddr, Role, Origin)| {
        matches!(origin, Origin::KernelArgument | Origin::Platform)
            && leaves(target, *address)
            && !(*origin == Origin::Platform && mapping.address(*address).is_some())
            && !(mapping.keeps(*address) && Routes::after(target).reach(*address))
    };
    resolvers.chain(clocks).filter(is_lost).collect()
}

/// Whether the node leaves the network that the address is on.
fn leaves(target: &Target<'_>, address: IpAddr) -> bool {
    let mut lasting = target.addresses.iter().filter(|net| !target.transient.contains(&net.addr()));
    target.node.addresses.iter().any(|own| own.net.contains(&address))
        && !lasting.any(|net| net.contains(&address))
}
