//! Which nodes may reboot at the same time. On real machines, nearly all of a move is waiting for boots.

use crate::kubernetes::facts::NoKubernetes;
use crate::kubernetes::workloads;
use crate::talos_move::inventory::Inventory;
use crate::talos_move::plan::draft::Draft;
use crate::talos_move::plan::kubernetes::Index;
use crate::talos_move::plan::{Finding, Target};
use crate::talos_move::runbook::{ConfigStage, Step};

/// Begins the reboots of as many of `wanted` as the pods on them allow, from the first on.
/// `required` of them go together, or none does.
pub(super) fn begin_reboots(
    draft: &mut Draft,
    inventory: &Inventory,
    wanted: &[&Target<'_>],
    required: usize,
    survivor: &Target<'_>,
) {
    // Nothing says which pods run on them.
    if let Err(NoKubernetes::Silent(_)) = inventory.kubernetes {
        return;
    }
    let objection = |group: &[&Target<'_>]| {
        let kubernetes = inventory.kubernetes.as_ref().ok()?;
        let index = Index::of(kubernetes);
        let nodes = group.iter().filter_map(|own| Some(index.find(own.node)?.item.name.as_str()));
        workloads::needs_one_of(kubernetes, &nodes.collect())
    };
    let mut groups = (required.max(2)..=wanted.len()).rev().filter_map(|size| wanted.get(..size));
    let Some(group) = groups.find(|group| objection(group).is_none()) else {
        let least = wanted.get(..required).filter(|least| least.len() > 1).unwrap_or_default();
        let nodes = least.iter().map(|target| target.name().clone()).collect();
        let why = objection(least).filter(|_| !least.is_empty());
        return draft.notes.extend(why.map(|why| Finding::OneByOne { nodes, why }));
    };
    // The survivor must see the others out of etcd before it goes down.
    let (first, rest): (Vec<&Target<'_>>, _) =
        group.iter().partition(|own| own.name() == survivor.name());
    let step = |target: &Target<'_>| {
        let has_left = target.node.is_control_plane() && target.name() != survivor.name();
        let config = if has_left { ConfigStage::MovedEtcdStopped } else { ConfigStage::Moved };
        Step::StartReboot { node: target.name().clone(), config }
    };
    draft.phase("Reboot at the same time", first.into_iter().chain(rest).map(step));
}
