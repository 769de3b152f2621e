//! Is the cluster fit to be moved at all?

use std::collections::BTreeMap;

use crate::model::Version;
use crate::talos_move::inventory::{Inventory, Node};
use crate::talos_move::plan::{Finding, Order, Request};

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

pub(in crate::talos_move::plan) fn check(request: &Request<'_>) -> Vec<Finding> {
    let (Request { inventory, options, recovery, .. }, mut findings) = (*request, Vec::new());
    let is_move = recovery.is_none_or(|own| own.order == Order::Apply);
    if let Some(mark) = inventory.mark.clone().filter(|mark| is_move && mark.is_midway()) {
        findings.push(Finding::Unfinished { mark: mark.into(), is_accepted: options.take_over });
    }
    let mut names = BTreeMap::new();
    for node in &inventory.nodes {
        findings.extend(names.insert(&node.name, node.address).map(|other| match recovery {
            None => Finding::DuplicateName { node: node.name.clone() },
            Some(_) => Finding::NameTaken { address: node.address, other },
        }));
        check_node(node, request, &mut findings);
    }
    // What stops a move from beginning is what a recovery is there to repair.
    if recovery.is_none() {
        let missing = inventory.missing.iter().cloned();
        findings
            .extend(missing.map(|own| Finding::Unreachable { node: own.name, error: own.error }));
        check_etcd(inventory, &mut findings);
    }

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
    if is_move && !inventory.discovery && inventory.kubernetes.is_err() {
        let workers = inventory.nodes.iter().filter(|node| !node.is_control_plane());
        findings.push(Finding::WorkersUncertain {
            found: workers.map(|node| node.name.clone()).collect(),
        });
    }
    findings
}

fn check_node(node: &Node, request: &Request<'_>, findings: &mut Vec<Finding>) {
    let (name, settings) = (|| node.name.clone(), node.config.settings());
    if !(Version::OLDEST..=Version::NEWEST).contains(&node.version) {
        findings.push(Finding::UnknownVersion { node: name(), version: node.version });
    }
    // Whoever owns the node's addresses has no quarrel with a repair that leaves them alone.
    let may_change = request.recovery.is_none() || !request.mapping.pairs().is_empty();
    let is_beginning = request.recovery.is_none();
    let objections = [
        (may_change && node.is_cluster_api, Finding::ClusterApi { node: name() }),
        (may_change && node.is_container, Finding::Container { node: name() }),
        (settings.omni, Finding::Omni { node: name() }),
        (is_beginning && node.live.is_pending(), Finding::PendingConfig { node: name() }),
        (is_beginning && node.may_be_trying, Finding::PossibleTry { node: name() }),
        (is_beginning && node.has_overlay(), Finding::HasOverlay { node: name() }),
    ];
    findings.extend(objections.into_iter().filter_map(|(is_so, finding)| is_so.then_some(finding)));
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
    match &inventory.alarms {
        Ok(alarms) => findings.extend(
            alarms
                .iter()
                .map(|alarm| Finding::Alarm { member: alarm.member, corrupt: alarm.is_corruption }),
        ),
        Err(error) => findings.push(Finding::AlarmsUnknown { error: error.clone() }),
    }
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
