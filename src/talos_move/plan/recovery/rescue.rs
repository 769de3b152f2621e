//! Rescue: for a cluster whose addresses have changed already. It takes the least destructive way
//! that can work.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;

use super::diagnosis::{Diagnosis, actual_peers};
use super::{
    Destination, EtcdCopy, Symptom, check_fences, lead_to, repair, repoint, restore, sets_aside,
    unchanged,
};
use crate::config::{ConfigError, MachineConfig};
use crate::engine::Consent;
use crate::mapping::Mapping;
use crate::model::{Member, NodeName};
use crate::talos_move::inventory::{Inventory, Node};
use crate::talos_move::plan::draft::Draft;
use crate::talos_move::plan::stages::without_leases;
use crate::talos_move::plan::strategy::common::{self, MANY, Workers, each};
use crate::talos_move::plan::{Finding, Options, Pin, Plan, Target, Work};
use crate::talos_move::runbook::{ConfigStage, Lineage, Purpose, Step};

#[derive(Clone, Copy, Debug)]
pub struct Rescue<'a> {
    pub inventory: &'a Inventory,
    /// What the copy of each member's data says.
    pub copies: &'a BTreeMap<NodeName, EtcdCopy>,
    pub mapping: Option<&'a Mapping>,
    pub consent: &'a Consent,
    /// Do not try the old addresses.
    pub rebuild: bool,
    /// The node that the operator says has the real data.
    pub data_from: Option<&'a NodeName>,
    /// Where a run that is not finished was going.
    pub unfinished: Option<&'a Destination<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Way {
    Repair,
    /// Lend each member its old address until quorum returns. Nothing is lost.
    BringBack,
    /// The member with the most data drops the others, which then join it anew.
    Force,
    /// Likewise, but it starts from a copy of its data.
    Rebuild,
}

pub fn rescue(request: Rescue<'_>) -> Plan<'_> {
    let Rescue { inventory, copies, .. } = request;
    let mut plan = Plan::new(Purpose::Rescue, Options::default());
    let late = inventory.control_planes().filter(|node| node.live.etcd.is_late());
    plan.add(late.map(|node| Finding::Late { node: node.name.clone() }));
    let mut symptoms = Vec::new();
    match Diagnosis::of(&request) {
        _ if plan.blockers() > 0 => {}
        Err(finding) => plan.add([*finding]),
        Ok(diagnosis) => {
            symptoms = diagnosis.symptoms(inventory, copies);
            symptoms.extend(
                crate::talos_move::plan::kubernetes::lags(inventory)
                    .then_some(Symptom::KubernetesLags),
            );
            if symptoms.is_empty() {
                return plan;
            }
            match choose(&request, &diagnosis, &mut symptoms) {
                Some(way) => plan = repair(&request, &diagnosis, &symptoms, way),
                None => plan.add([Finding::NotAboutAddresses]),
            }
            plan.data_from = Some(diagnosis.best.name.clone());
        }
    }
    let holds = inventory.control_planes().filter_map(|node| {
        let (serves, data) = (node.live.etcd.is_serving(), copies.get(&node.name)?.clone());
        Some(Symptom::Holds { node: node.name.clone(), serves, data })
    });
    Plan { symptoms: holds.chain(symptoms).collect(), ..plan }
}

/// `None` where quorum may come back by itself.
fn choose(
    request: &Rescue<'_>,
    diagnosis: &Diagnosis<'_>,
    symptoms: &mut Vec<Symptom>,
) -> Option<Way> {
    let can_force =
        diagnosis.best.live.release.can_force_new_cluster() && request.unfinished.is_none();
    let anew = if can_force { Way::Force } else { Way::Rebuild };
    let is_beyond_waiting =
        !diagnosis.foreign.is_empty() || !diagnosis.can_regain_quorum(&request.consent.fenced);
    match obstacle_to_bringing_back(request.inventory, diagnosis) {
        _ if diagnosis.has_quorum => Some(Way::Repair),
        _ if request.rebuild || is_beyond_waiting => Some(anew),
        _ if diagnosis.readdressed().next().is_none() => None,
        None => Some(Way::BringBack),
        Some(why) => {
            symptoms.push(Symptom::NoWayBack { why });
            Some(anew)
        }
    }
}

fn repair<'a>(
    request: &Rescue<'a>,
    diagnosis: &Diagnosis<'a>,
    symptoms: &[Symptom],
    way: Way,
) -> Plan<'a> {
    let Rescue { inventory, consent, .. } = *request;
    let alone = matches!(way, Way::Force | Way::Rebuild)
        .then(|| Finding::GoesOnAlone { node: diagnosis.best.name.clone() });
    if let (Way::Rebuild, Some(destination)) = (way, request.unfinished) {
        // The nodes may be on different networks, which only the rest of that run puts right.
        let members =
            diagnosis.absent().map(|(name, member)| (name, member.peers.clone())).collect();
        let mut plan = restore::restore(inventory, Some(destination), &members, consent);
        plan.add(alone);
        return plan;
    }
    let mut plan = Plan::new(Purpose::Rescue, Options::default());
    let joins = |node: &Node| match way {
        Way::Repair => symptoms.contains(&Symptom::Stray { node: node.name.clone() }),
        Way::BringBack => false,
        Way::Force => node.is_control_plane() && node.id != diagnosis.best.id,
        Way::Rebuild => node.is_control_plane(),
    };
    plan.add(alone);
    check_fences(&mut plan, inventory, diagnosis.absent().map(|(name, _)| name).collect(), consent);
    plan.add(sets_aside(inventory.nodes.iter().filter(|node| joins(node))));
    // It may be a member that seems absent, under a hostname that followed its address.
    let may_be_renamed = |node: &&Node| {
        node.live.etcd.has_data
            && diagnosis.member_of(node).is_none()
            && !diagnosis.foreign.contains(&node.name)
    };
    let unmatched = inventory.control_planes().filter(may_be_renamed);
    let unmatched =
        unmatched.filter(|_| !diagnosis.has_quorum && diagnosis.absent().next().is_some());
    plan.add(unmatched.map(|node| Finding::Unmatched { node: node.name.clone() }));

    match targets(inventory, diagnosis, &joins) {
        Ok(targets) => {
            plan.adopt(work(inventory, diagnosis, symptoms, &targets, way));
            // Workers need a new endpoint too, and nothing here says that all were found.
            let mut pins = targets.iter().flat_map(|target| &target.pins);
            if pins.any(|pin| matches!(pin, Pin::Endpoint(_)))
                && !inventory.discovery
                && inventory.kubernetes.is_err()
            {
                let workers = inventory.nodes.iter().filter(|node| !node.is_control_plane());
                plan.add([Finding::WorkersUncertain {
                    found: workers.map(|node| node.name.clone()).collect(),
                }]);
            }
            plan.targets = targets;
            plan.involve_kubernetes(inventory, &[]);
        }
        Err(finding) => plan.add([*finding]),
    }
    plan
}

fn obstacle_to_bringing_back(
    inventory: &Inventory,
    diagnosis: &Diagnosis<'_>,
) -> Option<&'static str> {
    let nodes: Vec<_> = diagnosis.members.iter().filter_map(|(_, node)| *node).collect();
    let on_link = |a: &Node, b: &Node| {
        a.addresses.iter().any(|own| actual_peers(b).iter().any(|peer| own.net.contains(peer)))
    };
    let mut lent = diagnosis
        .readdressed()
        .flat_map(|(member, node)| member.peers.iter().filter(|old| !node.holds(**old)));
    if nodes.iter().filter(|node| node.live.etcd.has_data).count() * 2 <= diagnosis.members.len() {
        Some("too few members answer to make a quorum")
    } else if !nodes.iter().all(|a| nodes.iter().all(|b| on_link(a, b))) {
        Some("the members no longer share a link")
    } else if lent.any(|old| {
        inventory.occupied.contains(old)
            || inventory.nodes.iter().any(|node| node.live.addresses.contains(old))
    }) {
        Some("another machine has one of them now")
    } else {
        None
    }
}

/// Each node keeps its config, but for what the change of address broke.
fn targets<'a>(
    inventory: &'a Inventory,
    diagnosis: &Diagnosis<'a>,
    joins: &dyn Fn(&Node) -> bool,
) -> Result<Vec<Target<'a>>, Box<Finding>> {
    let mut targets = Vec::new();
    for node in &inventory.nodes {
        let mut target = unchanged(inventory, node);
        if node.hostname.value.split('.').next() != Some(node.name.as_str()) {
            target.base = node
                .config
                .with_hostname(node.name.as_str())
                .map_err(|error| Finding::unwritable(node, &error))?;
            target.config = target.base.clone();
            target.pins.push(Pin::Hostname(node.name.to_string()));
        }
        if node.is_control_plane() && target.peers() != actual_peers(node) {
            let peers = Vec::from_iter(actual_peers(node));
            target.config = target
                .config
                .with_etcd_advertising(&peers, &peers)
                .map_err(|error| Finding::unwritable(node, &error))?;
            target.pins.push(Pin::EtcdAddress);
        }
        targets.push(target);
    }
    let heir = |endpoint: IpAddr| {
        let (_, node) =
            diagnosis.members.iter().find(|(member, _)| member.peers.contains(&endpoint))?;
        Some(node.unwrap_or(diagnosis.best).address)
    };
    repoint(&mut targets, heir)?;
    lead_to(&mut targets, &diagnosis.best.name, |target| joins(target.node));
    Ok(targets)
}

fn work(
    inventory: &Inventory,
    diagnosis: &Diagnosis<'_>,
    symptoms: &[Symptom],
    all: &[Target<'_>],
    way: Way,
) -> Result<Work, Box<Finding>> {
    let mut draft = Draft::default();
    let control_planes = all.iter().filter(|target| target.node.is_control_plane());
    let (best, others): (Vec<_>, Vec<_>) =
        control_planes.partition(|target| target.node.id == diagnosis.best.id);
    let best = *best.first().ok_or(Finding::NoData)?;
    match way {
        Way::Repair => {
            repair::draft(&mut draft, inventory, diagnosis, symptoms);
            let settled = others.iter().chain([&best]).filter(|target| !target.may_rejoin);
            draft.phase("Update the members", settled.filter_map(|target| common::update(target)));
        }
        Way::BringBack => {
            bring_back(&mut draft, diagnosis, others.into_iter().chain([best]).collect())?
        }
        Way::Force => {
            let node = || best.name().clone();
            draft.phase_at_once(
                "Stop the other members",
                MANY,
                each(&others, |node| Step::Hold { node }),
            );
            let restart = Step::Restart { node: node(), config: ConfigStage::Moved };
            draft.phase("Start etcd alone", [Step::Force { node: node() }, restart, Step::Gate]);
            draft.phase("Add the members back to etcd", each(&others, |node| Step::Join { node }));
        }
        Way::Rebuild => {
            restore::rebuild(&mut draft, inventory, all, best.name(), Options::default())?;
        }
    }
    if way != Way::Rebuild {
        let workers = Workers::of(all, Options::default());
        workers.finish(&mut draft);
        // They may have been watching the other cluster, whose revisions mean nothing here.
        let misled = Vec::from_iter(workers.all().filter(|_| !diagnosis.foreign.is_empty()));
        draft.phase_at_once(
            "Restart what watches etcd",
            MANY,
            each(&misled, |node| Step::RestartKubelet { node }),
        );
    }
    common::close(&mut draft, all);
    let successor = |(member, node): (&Member, &Node)| {
        Some((*member.peers.iter().find(|old| !node.holds(**old))?, node.address))
    };
    let moved: BTreeMap<_, _> = diagnosis.readdressed().filter_map(successor).collect();
    draft.phase("Update the talosconfig", (!moved.is_empty()).then_some(Step::UpdateTalosconfig));
    let mut work = draft.finish(Purpose::Rescue, inventory, all, best)?;
    work.runbook.moved = moved;
    let member = diagnosis.member_of(best.node).map(|member| member.id);
    work.runbook.lineage = Lineage {
        // The inventory has it from whichever node served, which may be of the other cluster.
        cluster: work.runbook.lineage.cluster.filter(|_| diagnosis.foreign.is_empty()),
        survivor: member.filter(|_| way != Way::Rebuild),
    };
    Ok(work)
}

/// With quorum back, Talos registers the new addresses itself, and the old ones can go again.
fn bring_back(
    draft: &mut Draft,
    diagnosis: &Diagnosis<'_>,
    members: Vec<&Target<'_>>,
) -> Result<(), Box<Finding>> {
    let old: BTreeSet<_> =
        diagnosis.members.iter().flat_map(|(member, _)| member.peers.iter().copied()).collect();
    for target in &members {
        let listed =
            diagnosis.member_of(target.node).map(|member| member.peers.clone()).unwrap_or_default();
        let (new, both) = (
            Vec::from_iter(target.peers()),
            Vec::from_iter(target.peers().union(&listed).copied()),
        );
        let pinned = target
            .stage(ConfigStage::Pinned)
            .and_then(|config| config.with_etcd_advertising(&new, &both));
        draft.provide(
            target,
            ConfigStage::BothAddresses,
            pinned.clone().and_then(|config| lend(target.node, &config, &listed, &old)),
        )?;
        draft.provide(target, ConfigStage::Pinned, pinned)?;
    }
    let trials = members.iter().map(|target| Step::Try {
        node: target.name().clone(),
        config: ConfigStage::BothAddresses,
        via: target.to(),
    });
    let bound = members.iter().filter(|target| !target.listens_everywhere());
    let reboots = bound.map(|target| Step::Reboot {
        node: target.name().clone(),
        boot: target.node.live.boot.clone(),
    });

    draft.phase_at_once(
        "Keep the current addresses for now",
        MANY,
        each(&members, |node| Step::Configure { node, config: ConfigStage::Pinned }),
    );
    draft.phase_at_once("Bring the old addresses back", MANY, trials);
    draft.phase_at_once("Make etcd listen on them", MANY, reboots);
    let lost = diagnosis.absent().map(|(_, member)| Step::Evict { member: member.id });
    draft.phase("Regain quorum", lost.chain([Step::Gate]));
    draft.phase(
        "Drop the old addresses",
        each(&members, |node| Step::Restart { node, config: ConfigStage::Moved }),
    );
    Ok(())
}

/// Adds a member's old addresses in the narrowest subnet that holds those of all members, since
/// whatever else lies in that subnet is out of the node's reach meanwhile.
fn lend(
    node: &Node,
    config: &MachineConfig,
    own: &BTreeSet<IpAddr>,
    all: &BTreeSet<IpAddr>,
) -> Result<MachineConfig, ConfigError> {
    let mut config = without_leases(node, config, |net| net.addr() == node.address)?;
    for address in own.iter().filter(|address| !node.holds(**address)) {
        let present = node.addresses.iter().map(|own| own.net).find(|net| net.contains(address));
        let family = all.iter().filter(|other| other.is_ipv4() == address.is_ipv4());
        let lengths = (0..=IpNet::from(*address).max_prefix_len() - 2)
            .rev()
            .filter(|length| present.is_none_or(|net| net.prefix_len() == *length));
        let holds_all = |net: &IpNet| {
            family.clone().all(|other| {
                net.contains(other) && ![net.network(), net.broadcast()].contains(other)
            })
        };
        let net = lengths
            .filter_map(|length| IpNet::new(*address, length).ok())
            .find(|net| present.is_some() || holds_all(net));
        config = config.with_address_beside(node.address, net.unwrap_or((*address).into()))?;
    }
    Ok(config)
}
