//! Rescue for a cluster that still has quorum: one repair for each symptom.

use super::Symptom;
use super::diagnosis::Diagnosis;
use crate::talos_move::inventory::Inventory;
use crate::talos_move::plan::draft::Draft;
use crate::talos_move::runbook::{ConfigStage, Step};

pub(super) fn draft(
    draft: &mut Draft,
    inventory: &Inventory,
    diagnosis: &Diagnosis<'_>,
    symptoms: &[Symptom],
) {
    let steps = |repair: &dyn Fn(&Symptom) -> Vec<Step>| {
        symptoms.iter().flat_map(repair).collect::<Vec<_>>()
    };
    let reboot = |name: &_| {
        let node = inventory.nodes.iter().find(|node| node.name == *name);
        let steps = node.map(|node| {
            // Whatever else it has staged must not come into force.
            let stage = Step::Stage { node: node.name.clone(), config: ConfigStage::Moved };
            [stage, Step::Reboot { node: node.name.clone(), boot: node.live.boot.clone() }]
        });
        steps.into_iter().flatten()
    };
    draft.phase(
        "Stop the other cluster",
        diagnosis.foreign.iter().map(|node| Step::Empty { node: node.clone() }),
    );
    draft.phase(
        "Correct the member list",
        steps(&|symptom| match symptom {
            Symptom::DeadLearner { member } => vec![Step::Evict { member: *member }],
            Symptom::Absent { node } => diagnosis
                .absent()
                .filter(|(name, _)| name == node)
                .map(|(_, member)| Step::Evict { member: member.id })
                .collect(),
            Symptom::Readdressed { node, .. } => vec![Step::Register { node: node.clone() }],
            _ => Vec::new(),
        }),
    );
    // A client URL changes only when etcd starts, and connections to a vanished address hang.
    let is_stalled = |node: &_| {
        symptoms
            .iter()
            .any(|symptom| matches!(symptom, Symptom::Stalled { node: own } if own == node))
    };
    let has_old_client_url = |name: &_| {
        let mut members = diagnosis.readdressed();
        members.any(|(member, node)| {
            node.name == *name && !member.clients.iter().all(|client| node.holds(*client))
        })
    };
    draft.phase(
        "Bring the members back",
        steps(&|symptom| match symptom {
            Symptom::Stalled { node } => reboot(node).collect(),
            Symptom::StuckLearner { node } => {
                vec![Step::Promote { node: node.clone() }, Step::Join { node: node.clone() }]
            }
            Symptom::Stray { node } => vec![Step::Join { node: node.clone() }],
            _ => Vec::new(),
        }),
    );
    draft.phase(
        "Refresh the client URLs",
        steps(&|symptom| match symptom {
            Symptom::Readdressed { node, .. } if !is_stalled(node) && has_old_client_url(node) => {
                [Step::Gate].into_iter().chain(reboot(node)).collect()
            }
            _ => Vec::new(),
        }),
    );
}
