//! Is the cluster fit to be moved at all?

use std::collections::BTreeSet;

use crate::model::{Mark, Version};
use crate::talos_move::inventory::{Inventory, Node};
use crate::talos_move::plan::{Finding, Options};

/// Talos lets these through, and they then override its own idea of the cluster.
const PINNING_FLAGS: [&str; 5] = [
    "initial-cluster",
    "initial-cluster-state",
    "initial-advertise-peer-urls",
    "advertise-client-urls",
    "force-new-cluster",
];

/// Two are kept and a third is taken to verify against.
const SNAPSHOTS: u64 = 3;
const SPARE_BYTES: u64 = 16 << 20;

pub(super) fn check(inventory: &Inventory, options: Options, findings: &mut Vec<Finding>) {
    if let Some(mark) = inventory.mark.clone().filter(Mark::is_midway) {
        findings.push(Finding::Unfinished { mark: mark.into(), is_accepted: options.take_over });
    }
    for missing in &inventory.missing {
        findings.push(Finding::Unreachable {
            node: missing.name.clone(),
            error: missing.error.clone(),
        });
    }
    let mut names = BTreeSet::new();
    for node in &inventory.nodes {
        if !names.insert(&node.name) {
            findings.push(Finding::DuplicateName { node: node.name.clone() });
        }
        check_node(node, findings);
    }
    check_etcd(inventory, findings);

    let largest = inventory
        .nodes
        .iter()
        .filter_map(|node| node.live.etcd.status)
        .map(|status| status.db_bytes)
        .max();
    let needed = largest.unwrap_or_default().saturating_mul(SNAPSHOTS).saturating_add(SPARE_BYTES);
    if let Some(free) = inventory.free_bytes.filter(|free| *free < needed) {
        findings.push(Finding::DiskSpace { needed, free });
    }
    if !inventory.discovery && inventory.kubernetes.is_err() {
        let workers = inventory.nodes.iter().filter(|node| !node.is_control_plane());
        findings.push(Finding::WorkersUncertain {
            found: workers.map(|node| node.name.clone()).collect(),
        });
    }
}

fn check_node(node: &Node, findings: &mut Vec<Finding>) {
    let (name, settings) = (|| node.name.clone(), node.config.settings());
    if !(Version::OLDEST..=Version::NEWEST).contains(&node.version) {
        findings.push(Finding::UnknownVersion { node: name(), version: node.version });
    }
    if node.is_cluster_api {
        findings.push(Finding::ClusterApi { node: name() });
    }
    if node.is_container {
        findings.push(Finding::Container { node: name() });
    }
    if settings.omni {
        findings.push(Finding::Omni { node: name() });
    }
    if node.live.is_pending() {
        findings.push(Finding::PendingConfig { node: name() });
    }
    if node.may_be_trying {
        findings.push(Finding::PossibleTry { node: name() });
    }
    for flag in PINNING_FLAGS.into_iter().filter(|flag| settings.etcd_flags.contains(*flag)) {
        findings.push(Finding::PinnedEtcdFlag { node: name(), flag: flag.into() });
    }
}

fn check_etcd(inventory: &Inventory, findings: &mut Vec<Finding>) {
    let late = Vec::from_iter(inventory.control_planes().filter(|node| node.live.etcd.is_late()));
    if !late.is_empty() {
        return findings.extend(late.iter().map(|node| Finding::Late { node: node.name.clone() }));
    }
    let listing =
        inventory.control_planes().find_map(|node| Some((node, node.live.etcd.members.as_ref()?)));
    let Some((lister, members)) = listing else { return findings.push(Finding::NoQuorum) };

    let learners = members.iter().filter(|member| member.is_learner);
    findings.extend(learners.map(|member| Finding::Learner { member: member.id }));
    let alarms = inventory.alarms.iter();
    findings.extend(
        alarms.map(|alarm| Finding::Alarm { member: alarm.member, corrupt: alarm.is_corruption }),
    );
    if inventory.etcd_id.is_none() {
        findings.push(Finding::NoDirectEtcd);
    }

    for node in inventory.control_planes() {
        let (name, etcd) = (node.name.clone(), &node.live.etcd);
        let own =
            etcd.status.and_then(|status| members.iter().find(|member| member.id == status.member));
        findings.extend(match own {
            _ if etcd.members.as_ref().is_some_and(|own| own != members) => {
                Some(Finding::MembersDiffer { node: name, other: lister.name.clone() })
            }
            Some(member) if member.is_learner => None,
            None => Some(Finding::Unhealthy { node: name }),
            Some(_) if !etcd.is_serving() => Some(Finding::Unhealthy { node: name }),
            Some(member) if member.peers != node.peers => Some(Finding::StalePeerUrl {
                node: name,
                listed: member.peers.clone(),
                actual: node.peers.clone(),
            }),
            Some(member) => {
                let listed = member.name.clone().filter(|listed| *listed != name);
                listed.map(|listed| Finding::RenamedMember { node: name, listed })
            }
        });
    }
}
