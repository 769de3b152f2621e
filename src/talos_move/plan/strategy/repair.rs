//! For a cluster that has quorum: one repair for each symptom.

use super::common::{self, each};
use crate::model::Member;
use crate::talos_move::inventory::Node;
use crate::talos_move::plan::Target;
use crate::talos_move::plan::diagnosis::{Diagnosis, actual_peers};
use crate::talos_move::plan::draft::Draft;
use crate::talos_move::plan::survivor::Roles;
use crate::talos_move::runbook::{ConfigStage, Step};

/// The nodes that join anew have been stopped.
pub(super) fn in_place(draft: &mut Draft, diagnosis: &Diagnosis<'_>, all: &[Target<'_>]) {
    let members =
        all.iter().filter(|own| own.node.is_control_plane() && !diagnosis.is_stray(own.node));
    let mut members = Vec::from_iter(members);
    members.sort_by_key(|own| own.node.id == diagnosis.best.id);
    let well = members.iter().copied().filter(|own| own.node.live.etcd.is_serving());
    let (by_reboot, live): (Vec<_>, Vec<_>) = well.partition(|target| target.needs_reboot);
    let stale = live.iter().filter_map(|own| Some(refresh(diagnosis.member_of(own.node)?, own)));

    draft.phase("Update the control planes", live.iter().filter_map(|own| common::update(own)));
    draft.phase(
        "Remove the members that are gone",
        diagnosis.dead().map(|member| Step::Evict { member }),
    );
    bring_back(draft, diagnosis, &members);
    // A joiner removes any member that has its name, so the names must be right first.
    draft.phase("Restart the members that etcd lists wrongly", stale.flatten());
    draft
        .phase("Reboot the members that need it", by_reboot.into_iter().filter_map(common::update));
}

/// A member leaves only while all serve. One that does not, and is to leave anyway, is stopped instead.
pub(super) fn before_a_scale_down(
    draft: &mut Draft,
    diagnosis: &Diagnosis<'_>,
    roles: &Roles<'_, '_>,
) {
    let foreign = diagnosis.foreign.iter().map(|node| Step::Empty { node: node.clone() });
    draft.phase("Stop the other cluster", foreign);
    let is_listed = |own: &Target<'_>| !diagnosis.is_stray(own.node);
    let stalled = roles
        .leaving
        .iter()
        .copied()
        .filter(|own| is_listed(own) && !own.node.live.etcd.is_serving());
    let stalled = Vec::from_iter(stalled);
    draft.side_by_side(
        "Stop the members that do not serve",
        each(&stalled, |node| Step::Hold { node }),
    );
    let absent = diagnosis.absent().map(|(_, member)| Step::Evict { member: member.id });
    draft.phase("Remove the members that are gone", absent);
    let staying = roles.staying.iter().copied().filter(|own| own.is_member_in_place());
    bring_back(draft, diagnosis, &Vec::from_iter(staying));
}

fn bring_back(draft: &mut Draft, diagnosis: &Diagnosis<'_>, members: &[&Target<'_>]) {
    draft.phase("Correct the member list", registrations(diagnosis, members));
    let returning = members.iter().filter(|own| !own.node.live.etcd.is_serving()).flat_map(|own| {
        let node = || own.name().clone();
        match diagnosis.member_of(own.node).is_some_and(|member| member.is_learner) {
            true => [Step::Promote { node: node() }, Step::Join { node: node() }],
            false => reboot(own),
        }
    });
    draft.phase("Bring the members back", returning);
}

/// etcd lists no two members at one address, so one goes before whichever has its old address.
fn registrations(diagnosis: &Diagnosis<'_>, members: &[&Target<'_>]) -> Vec<Step> {
    let is_meant = |node: &Node| members.iter().any(|own| own.node.id == node.id);
    let mut left = Vec::from_iter(diagnosis.readdressed().filter(|(_, node)| is_meant(node)));
    let mut steps = Vec::new();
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
