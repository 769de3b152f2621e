//! Rescue for a cluster that still has quorum: one repair for each symptom.

use super::Symptom;
use super::diagnosis::{Diagnosis, actual_peers};
use crate::model::{Member, NodeName};
use crate::talos_move::inventory::Node;
use crate::talos_move::plan::Target;
use crate::talos_move::plan::draft::Draft;
use crate::talos_move::plan::strategy::common;
use crate::talos_move::runbook::{ConfigStage, Step};

pub(super) fn draft(
    draft: &mut Draft,
    diagnosis: &Diagnosis<'_>,
    symptoms: &[Symptom],
    members: &[&Target<'_>],
) {
    let (mut listing, mut returning, mut joins) = (Vec::new(), Vec::new(), Vec::new());
    let mut well = members.to_vec();
    for symptom in symptoms {
        let mut take = |node: &NodeName| well.extract_if(.., |target| target.name() == node).next();
        match symptom.clone() {
            Symptom::DeadLearner { member } => listing.push(Step::Evict { member }),
            Symptom::Stalled { node } => returning.extend(take(&node).into_iter().flat_map(reboot)),
            Symptom::StuckLearner { node } => {
                take(&node);
                returning.extend([Step::Promote { node: node.clone() }, Step::Join { node }]);
            }
            Symptom::Stray { node } => {
                take(&node);
                joins.push(Step::Join { node });
            }
            // The new configs, or the steps below, see to these.
            Symptom::KubernetesLags
            | Symptom::NoQuorum
            | Symptom::Readdressed { .. }
            | Symptom::Holds { .. }
            | Symptom::OtherCluster { .. }
            | Symptom::Behind { .. }
            | Symptom::Absent { .. }
            | Symptom::Clock { .. }
            | Symptom::NotStarted { .. }
            | Symptom::Renamed { .. }
            | Symptom::NoKubeletAddress { .. }
            | Symptom::Temporary { .. }
            | Symptom::Outdated { .. }
            | Symptom::NoWayBack { .. } => {}
        }
    }
    listing.extend(registrations(diagnosis));
    listing.extend(diagnosis.absent().map(|(_, member)| Step::Evict { member: member.id }));
    let (by_reboot, live): (Vec<_>, Vec<_>) =
        well.into_iter().partition(|target| target.needs_reboot);
    let updates = |targets: &[&Target<'_>]| {
        Vec::from_iter(targets.iter().filter_map(|own| common::update(own)))
    };
    let stale = live.iter().filter_map(|own| Some(refresh(diagnosis.member_of(own.node)?, own)));

    draft.phase(
        "Stop the other cluster",
        diagnosis.foreign.iter().map(|node| Step::Empty { node: node.clone() }),
    );
    // Talos removes a member through the cluster endpoint, which these may correct.
    draft.phase("Update the control planes", updates(&live));
    draft.phase("Correct the member list", listing);
    draft.phase("Bring the members back", returning);
    // A joiner removes any member that has its name, so the names must be right first.
    draft.phase("Restart the members that etcd lists wrongly", stale.flatten());
    draft.phase("Add the members back to etcd", joins);
    draft.phase("Reboot the members that need it", updates(&by_reboot));
}

/// etcd lists no two members at one address, so one goes before whichever has its old address.
fn registrations(diagnosis: &Diagnosis<'_>) -> Vec<Step> {
    let (mut left, mut steps) = (Vec::from_iter(diagnosis.readdressed()), Vec::new());
    while !left.is_empty() {
        let is_free = |node: &Node| {
            let mut others = left.iter().filter(|(_, other)| other.id != node.id);
            others.all(|(member, _)| member.peers.is_disjoint(&actual_peers(node)))
        };
        // In a swap none is free, and the step makes room itself.
        let next = left.iter().position(|(_, node)| is_free(node)).unwrap_or(0);
        steps.push(Step::Register { node: left.remove(next).1.name.clone() });
    }
    steps
}

/// A member's name and client URLs change only when its etcd starts.
pub(super) fn refresh(member: &Member, target: &Target<'_>) -> Vec<Step> {
    let has_old_url = !member.clients.is_empty() && member.clients != target.peers();
    let is_stale = has_old_url || target.node.short_hostname() != target.name().as_str();
    [Step::Gate].into_iter().chain(reboot(target)).filter(|_| is_stale).collect()
}

/// Whatever else it has staged must not come into force.
fn reboot(target: &Target<'_>) -> [Step; 2] {
    let (node, boot) = (target.name().clone(), target.node.live.boot.clone());
    [Step::Stage { node: node.clone(), config: ConfigStage::Moved }, Step::Reboot { node, boot }]
}
