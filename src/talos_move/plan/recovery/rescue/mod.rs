//! Rescue: for a cluster whose network has changed already.
//!
//! `holdings` finds the real data, and `diagnosis` what is wrong with each node. `wanted` says what
//! each node is to become. This file then takes the least destructive way there that can work.

mod diagnosis;
mod holdings;
mod repair;
mod reunite;
mod wanted;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use diagnosis::Diagnosis;
pub use diagnosis::{Symptom, restore_names};
pub use holdings::EtcdCopy;
use wanted::Wanted;

use super::proofs::Proofs;
use super::{Destination, check_fences, lead_to, restore};
use crate::mapping::Mapping;
use crate::model::{Consent, NodeName};
use crate::talos_move::inventory::{Inventory, Node};
use crate::talos_move::plan::draft::Draft;
use crate::talos_move::plan::strategy::common::{self, MANY, Workers, each};
use crate::talos_move::plan::{Finding, Options, Plan, Target, Work, kubernetes};
use crate::talos_move::runbook::{ConfigStage, Lineage, Purpose, Step};

#[derive(Clone, Copy, Debug)]
pub struct Rescue<'a> {
    pub inventory: &'a Inventory,
    /// What the copy of each member's data says.
    pub copies: &'a BTreeMap<NodeName, EtcdCopy>,
    pub mapping: Option<&'a Mapping>,
    pub patches: &'a BTreeMap<String, String>,
    /// The names and addresses of nodes that there should be.
    pub known: &'a BTreeSet<NodeName>,
    /// The addresses that the operator has given with -n.
    pub named: &'a [IpAddr],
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
    /// etcd has quorum, and each symptom is repaired by itself.
    Repair,
    /// The members get what they lack to find each other. Nothing is lost.
    Reunite,
    /// The member with the most data drops the others, which then join it anew.
    Force,
    /// Likewise, but it starts from a copy of its data.
    Rebuild,
}

pub fn rescue(request: Rescue<'_>) -> Plan<'_> {
    let Rescue { inventory, copies, mapping, data_from, .. } = request;
    let mut plan = Plan::new(Purpose::Rescue, Options::default());
    let late = inventory.control_planes().filter(|node| node.live.etcd.is_late());
    plan.add(late.map(|node| Finding::Late { node: node.name.clone() }));
    match Diagnosis::of(inventory, copies, mapping, data_from) {
        _ if plan.blockers() > 0 => {}
        Err(finding) => plan.add([*finding]),
        Ok(diagnosis) => {
            plan =
                Plan { data_from: Some(diagnosis.best.name.clone()), ..treat(&request, &diagnosis) }
        }
    }
    if plan.symptoms.is_empty() && plan.blockers() == 0 {
        return plan;
    }
    let holds = inventory.control_planes().filter_map(|node| {
        let (serves, data) = (node.live.etcd.is_serving(), copies.get(&node.name)?.clone());
        Some(Symptom::Holds { node: node.name.clone(), serves, data })
    });
    plan.symptoms.splice(..0, holds);
    plan
}

fn treat<'a>(request: &Rescue<'a>, diagnosis: &Diagnosis<'a>) -> Plan<'a> {
    let Rescue { inventory, consent, .. } = *request;
    let mut plan = Plan::new(Purpose::Rescue, Options::default());
    let Wanted { mut targets, findings } = Wanted::of(request, diagnosis);
    plan.symptoms = diagnosis.symptoms(inventory, request.copies);
    plan.symptoms.extend(wanted::outdated(&targets));
    let changes = |target: &Target<'_>| target.config != target.node.config || target.moves();
    let has_changes = targets.iter().any(changes);
    // Whatever the configs lack also shows in Kubernetes, where it is no cause.
    plan.symptoms
        .extend((!has_changes && kubernetes::lags(inventory)).then_some(Symptom::KubernetesLags));
    plan.add(findings.clone());
    if plan.blockers() > 0 || (plan.symptoms.is_empty() && !has_changes) {
        return plan;
    }
    let Some(way) = choose(request, diagnosis, &targets, &mut plan.symptoms) else {
        plan.add([Finding::NotAboutAddresses]);
        return plan;
    };
    let alone = Finding::GoesOnAlone { node: diagnosis.best.name.clone() };
    plan.add(matches!(way, Way::Force | Way::Rebuild).then_some(alone));
    if let (Way::Rebuild, Some(destination)) = (way, request.unfinished) {
        // The nodes may be on different networks, which only the rest of that run puts right.
        let members =
            diagnosis.absent().map(|(name, member)| (name, member.peers.clone())).collect();
        let mut restore = restore::restore(inventory, Some(destination), &members, consent);
        restore.add(plan.findings);
        return Plan { symptoms: plan.symptoms, ..restore };
    }

    let symptoms = plan.symptoms.clone();
    let joins = |node: &Node| match way {
        Way::Repair => symptoms.contains(&Symptom::Stray { node: node.name.clone() }),
        Way::Reunite => false,
        Way::Force => node.is_control_plane() && node.id != diagnosis.best.id,
        Way::Rebuild => node.is_control_plane(),
    };
    check_fences(&mut plan, inventory, diagnosis.absent().map(|(name, _)| name).collect(), consent);
    plan.add(unmatched(inventory, diagnosis));
    for target in &mut targets {
        target.may_rejoin = false;
        // Its data can be set aside only once it has the time, and so its final settings.
        if joins(target.node) {
            target.base = target.config.clone();
        }
    }
    lead_to(&mut targets, &diagnosis.best.name, |target| joins(target.node));
    let is_emptied = |node: &Node| joins(node) || diagnosis.foreign.contains(&node.name);
    let proofs = Proofs::of(targets.iter().filter(|target| is_emptied(target.node)));
    plan.add(proofs.finding(consent));
    plan.adopt(work(request, diagnosis, &symptoms, &targets, &proofs, way));
    if let Some(work) = &mut plan.work {
        let unreached = findings.iter().filter_map(|finding| {
            if let Finding::Unreached { nodes, .. } = finding { Some(nodes.clone()) } else { None }
        });
        work.runbook.unreached = unreached.flatten().collect();
    }
    plan.targets = targets;
    plan.involve_kubernetes(inventory, None);
    plan
}

/// `None` where quorum may come back by itself.
fn choose(
    request: &Rescue<'_>,
    diagnosis: &Diagnosis<'_>,
    targets: &[Target<'_>],
    symptoms: &mut Vec<Symptom>,
) -> Option<Way> {
    let can_force =
        diagnosis.best.live.release.can_force_new_cluster() && request.unfinished.is_none();
    let anew = if can_force { Way::Force } else { Way::Rebuild };
    let is_beyond_waiting =
        !diagnosis.foreign.is_empty() || !diagnosis.can_regain_quorum(&request.consent.fenced);
    let members = reunite::Members::of(diagnosis, targets);
    let any_moves =
        targets.iter().any(|target| !target.renumbered.is_empty() && target.is_untouched);
    let has_the_time = request.inventory.control_planes().all(|node| node.live.time_synced);
    match members.obstacle(request.inventory) {
        None if diagnosis.has_quorum && any_moves && members.are_displaced() => Some(Way::Reunite),
        _ if diagnosis.has_quorum => Some(Way::Repair),
        _ if request.rebuild || is_beyond_waiting => Some(anew),
        _ if !members.are_displaced() => (!has_the_time).then_some(Way::Reunite),
        None => Some(Way::Reunite),
        Some(why) => {
            symptoms.push(Symptom::NoWayBack { why });
            Some(anew)
        }
    }
}

/// A node with data that no member matches may be a member that seems absent.
fn unmatched(inventory: &Inventory, diagnosis: &Diagnosis<'_>) -> Vec<Finding> {
    let is_in_doubt = !diagnosis.has_quorum && diagnosis.absent().next().is_some();
    let holders = inventory.control_planes().filter(|node| is_in_doubt && node.live.etcd.has_data);
    let unmatched = holders.filter(|node| {
        diagnosis.member_of(node).is_none() && !diagnosis.foreign.contains(&node.name)
    });
    unmatched.map(|node| Finding::Unmatched { node: node.name.clone() }).collect()
}

fn work(
    request: &Rescue<'_>,
    diagnosis: &Diagnosis<'_>,
    symptoms: &[Symptom],
    all: &[Target<'_>],
    proofs: &Proofs<'_, '_>,
    way: Way,
) -> Result<Work, Box<Finding>> {
    let (inventory, mut draft) = (request.inventory, Draft::default());
    let control_planes = all.iter().filter(|target| target.node.is_control_plane());
    let (best, others): (Vec<_>, Vec<_>) =
        control_planes.partition(|target| target.node.id == diagnosis.best.id);
    let best = *best.first().ok_or(Finding::NoData)?;
    let workers = Workers::of(all, Options::default());
    if way != Way::Rebuild {
        proofs.before_any_change(&mut draft);
        workers.stage(&mut draft);
        proofs.repair(&mut draft);
        proofs.after_repairs(&mut draft);
    }
    match way {
        Way::Repair => {
            repair::draft(&mut draft, diagnosis, symptoms, &[others, vec![best]].concat())
        }
        Way::Reunite => reunite::Members::of(diagnosis, all).draft(&mut draft)?,
        Way::Force => {
            let node = || best.name().clone();
            let holds = Vec::from_iter(
                each(&others, |node| Step::Hold { node }).filter(|hold| !draft.has(hold)),
            );
            draft.phase_at_once("Stop the other members", MANY, holds);
            let restart = Step::Restart { node: node(), config: ConfigStage::Moved };
            draft.phase("Start etcd alone", [Step::Force { node: node() }, restart, Step::Gate]);
            draft.phase("Add the members back to etcd", each(&others, |node| Step::Join { node }));
        }
        Way::Rebuild => {
            restore::rebuild(&mut draft, inventory, all, best.name(), Options::default())?;
        }
    }
    if way != Way::Rebuild {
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
    let mut moved = wanted::arrivals(request, diagnosis);
    moved.extend(
        request
            .unfinished
            .filter(|end| end.book.purpose == Purpose::Rescue)
            .into_iter()
            .flat_map(|end| &end.book.moved),
    );
    let is_due = !moved.is_empty() && !all.iter().any(Target::moves);
    draft.phase("Update the talosconfig", is_due.then_some(Step::UpdateTalosconfig));
    let mut work = draft.finish(Purpose::Rescue, inventory, all, best)?;
    let book = &mut work.runbook;
    book.moved.extend(moved);
    let member = |target: &Target<'_>| {
        diagnosis.member_of(target.node).map(|member| member.id).filter(|_| way != Way::Rebuild)
    };
    for target in all {
        book.machines.entry(target.name().clone()).and_modify(|own| own.member = member(target));
    }
    // The inventory has the cluster ID from whichever node served, which may be of the other cluster.
    let cluster = book.lineage.cluster.filter(|_| diagnosis.foreign.is_empty());
    book.lineage = Lineage { cluster, survivor: member(best) };
    Ok(work)
}
