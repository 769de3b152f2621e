//! Would etcd and the kubelet choose the addresses that replace their current ones?

use std::collections::BTreeSet;
use std::net::IpAddr;

use crate::config::Role;
use crate::plan::{Finding, Target};

pub(super) fn check(targets: &[Target<'_>], findings: &mut Vec<Finding>) {
    // A node without candidates has been told why already.
    for target in targets.iter().filter(|target| !target.candidates().is_empty()) {
        if target.node.is_control_plane() {
            findings.extend(compare(
                target,
                "etcd",
                Role::EtcdFilter,
                &target.node.peers,
                target.peers(),
            ));
            let listen = &target.after().etcd_listen;
            let listening = listen.select(&target.candidates());
            if !listen.is_empty() && !target.peers().iter().all(|peer| listening.contains(peer)) {
                findings.push(Finding::FilterMatchesNothing {
                    node: target.name().clone(),
                    role: Role::EtcdFilter,
                });
            }
        }
        if !target.node.kubelet.is_empty() {
            findings.extend(compare(
                target,
                "the kubelet",
                Role::KubeletFilter,
                &target.node.kubelet,
                kubelet(target),
            ));
        }
    }
}

fn compare<'a>(
    target: &Target<'_>,
    service: &'static str,
    role: Role,
    current: impl IntoIterator<Item = &'a IpAddr>,
    chosen: BTreeSet<IpAddr>,
) -> Option<Finding> {
    let node = target.name().clone();
    let intended: BTreeSet<_> =
        current.into_iter().map(|address| target.successor(*address)).collect();
    if chosen.is_empty() {
        return Some(Finding::FilterMatchesNothing { node, role });
    }
    // An address that cannot move at all has its own finding.
    let is_possible = intended.iter().all(|address| target.will_hold(*address));
    (is_possible && chosen != intended).then_some(Finding::FilterChoosesOther {
        node,
        service,
        chosen,
        intended,
    })
}

/// The first match of each family; without a filter, of each family that has a service range.
fn kubelet(target: &Target<'_>) -> BTreeSet<IpAddr> {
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
