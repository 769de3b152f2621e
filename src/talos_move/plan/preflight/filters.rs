//! Would etcd, the kubelet and KubeSpan choose the addresses that replace their current ones?

use std::collections::BTreeSet;
use std::net::IpAddr;

use crate::config::{Filter, Role, Settings};
use crate::talos_move::plan::finding::MissingPair;
use crate::talos_move::plan::{Finding, Pin, Target};

pub(super) fn check(targets: &[Target<'_>], findings: &mut Vec<Finding>) {
    // A node without candidates, or without its address, has been told why already.
    let is_checked = |target: &&Target<'_>| {
        (target.config != target.node.config || target.moves())
            && target.candidates().contains(&target.to())
            // Talos may still show an address that the node has lost.
            && target.node.peers.iter().chain(&target.node.kubelet).all(|own| target.node.holds(*own))
    };
    for target in targets.iter().filter(is_checked) {
        findings.extend([etcd, kubelet, kubespan].iter().filter_map(|check| check(target)));
    }
}

fn etcd(target: &Target<'_>) -> Option<Finding> {
    let (after, chosen) = (target.after(), target.peers());
    let current = Vec::from_iter(target.node.peers.iter().copied());
    let listens = |filter: &Filter, peer| filter.is_empty() || !filter.select(&[peer]).is_empty();
    let goes_deaf = |peer: &IpAddr| {
        listens(&target.before().etcd_listen, *peer)
            && !listens(&after.etcd_listen, target.successor(*peer))
    };
    if !target.node.is_control_plane() {
        None
    } else if chosen.is_empty() {
        Some(matches_nothing(target, Role::EtcdFilter, &after.etcd_advertised, &current))
    } else if is_asked_for(target, |settings| &settings.etcd_advertised, &current) {
        let is_deaf = !chosen.iter().all(|peer| target.will_listen_at(*peer));
        is_deaf.then(|| matches_nothing(target, Role::EtcdFilter, &after.etcd_listen, &current))
    } else if current.iter().any(goes_deaf) {
        Some(matches_nothing(target, Role::EtcdFilter, &after.etcd_listen, &current))
    } else {
        chooses_other(target, "etcd", &current, chosen)
    }
}

fn kubelet(target: &Target<'_>) -> Option<Finding> {
    let (current, chosen) = (&target.node.kubelet, node_addresses(target));
    let is_asked_for = is_asked_for(target, |settings| &settings.kubelet_subnets, current);
    if current.is_empty() || (is_asked_for && !chosen.is_empty()) {
        None
    } else if chosen.is_empty() {
        Some(matches_nothing(target, Role::KubeletFilter, &target.after().kubelet_subnets, current))
    } else {
        chooses_other(target, "the kubelet", current, chosen)
    }
}

/// A patch that changes a service's subnets, while the node keeps the address that it uses now, means
/// to take it to another of the node's networks.
fn is_asked_for(target: &Target<'_>, filter: fn(&Settings) -> &Filter, current: &[IpAddr]) -> bool {
    target.pins.contains(&Pin::Patch)
        && filter(target.before()) != filter(target.after())
        && current.iter().all(|address| target.will_hold(*address))
}

fn kubespan(target: &Target<'_>) -> Option<Finding> {
    let own: Vec<_> = target.node.addresses.iter().map(|own| own.net.addr()).collect();
    let current = target.before().kubespan_endpoints.select(&own);
    let filter = &target.after().kubespan_endpoints;
    let is_lost =
        !current.is_empty() && !filter.is_empty() && filter.select(&target.candidates()).is_empty();
    is_lost.then(|| matches_nothing(target, Role::KubeSpan, filter, &current))
}

fn matches_nothing(
    target: &Target<'_>,
    role: Role,
    filter: &Filter,
    current: &[IpAddr],
) -> Finding {
    let pair = |old: &IpAddr| MissingPair::along(filter.entry_for(*old)?, target.successor(*old));
    let pair = current.iter().find_map(pair);
    Finding::FilterMatchesNothing { node: target.name().clone(), role, pair }
}

fn chooses_other(
    target: &Target<'_>,
    service: &'static str,
    current: &[IpAddr],
    chosen: BTreeSet<IpAddr>,
) -> Option<Finding> {
    let intended: BTreeSet<_> = current.iter().map(|address| target.successor(*address)).collect();
    // An address that the node could not use at all has its own finding.
    let candidates = target.candidates();
    let is_possible = intended.iter().all(|address| candidates.contains(address));
    let node = target.name().clone();
    (is_possible && !intended.is_empty() && chosen != intended)
        .then_some(Finding::FilterChoosesOther { node, service, chosen, intended })
}

/// The first match of each family; without a filter, of each family that has a service range.
fn node_addresses(target: &Target<'_>) -> BTreeSet<IpAddr> {
    let (settings, mut matches) = (target.after(), target.candidates());
    if !settings.kubelet_node_ips.is_empty() {
        return settings
            .kubelet_node_ips
            .iter()
            .copied()
            .filter(|address| target.will_hold(*address))
            .collect();
    }
    if settings.kubelet_subnets.is_empty() {
        matches.retain(|address| {
            settings.service_subnets.iter().any(|range| range.addr().is_ipv4() == address.is_ipv4())
        });
    } else {
        matches = settings.kubelet_subnets.select(&matches);
    }
    [IpAddr::is_ipv4, IpAddr::is_ipv6]
        .iter()
        .filter_map(|family| matches.iter().copied().find(family))
        .collect()
}
