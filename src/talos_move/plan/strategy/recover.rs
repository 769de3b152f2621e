//! Bringing etcd back. The nodes that cannot stay members are stopped, the data that goes on gets its
//! quorum in one of four ways, and the stopped nodes join it.

use super::common::{self, Workers, each};
use super::joiners::Joiners;
use super::turns::Turns;
use super::{Way, repair, reunite};
use crate::model::{Consent, NodeName, Version};
use crate::talos_move::plan::diagnosis::Diagnosis;
use crate::talos_move::plan::draft::Draft;
use crate::talos_move::plan::{Finding, Request, Target};
use crate::talos_move::runbook::{ConfigStage, Step};

pub(super) fn draft(
    way: Way,
    request: &Request<'_>,
    diagnosis: Option<&Diagnosis<'_>>,
    all: &[Target<'_>],
    first: &NodeName,
) -> Result<Draft, Box<Finding>> {
    let (mut draft, node) = (Draft::default(), || first.clone());
    let first = all.iter().find(|own| own.name() == first).ok_or(Finding::NoQuorum)?;
    let mut turns = Turns::new(request.inventory, all, request.options.spare);
    let workers = Workers::of(all, request.options).except(|worker| turns.involves(worker));
    let joiners = Joiners::of(all.iter().filter(|own| way.renews(own.node, diagnosis)), &turns);

    joiners.prove_at_once(
        &mut draft,
        request.recovery.map_or(&Consent::default(), |own| &own.consent),
    );
    common::open(&mut draft, all);
    workers.stage(&mut draft);
    joiners.stop(&mut draft);
    if way == Way::Rebuild {
        joiners.set_aside(&mut draft);
    }
    draft.phase("Your turn", common::operator(all, first, None));
    match (way, diagnosis) {
        (Way::Repair, Some(diagnosis)) => repair::in_place(&mut draft, diagnosis, all),
        (Way::Reunite, Some(diagnosis)) => {
            reunite::Members::of(diagnosis, all).draft(&mut draft)?
        }
        _ => {
            let room = turns.clear_the_way_for(first, &mut draft)?;
            draft.phase("Free the address", room);
            if way == Way::Force {
                let restart = Step::Restart { node: node(), config: ConfigStage::Moved };
                draft
                    .phase("Start etcd alone", [Step::Force { node: node() }, restart, Step::Gate]);
            } else {
                let steps = [Some(Step::Recover { node: node() }), narrow(&mut draft, first)?];
                draft.phase("Restore etcd", steps.into_iter().flatten().chain([Step::Gate]));
            }
        }
    }
    if way != Way::Rebuild {
        joiners.set_aside(&mut draft);
    }
    joiners.add_back(&mut draft, first, &mut turns)?;
    workers.finish(&mut draft);

    // They have been watching revisions that mean nothing now.
    let is_misled = way == Way::Rebuild || diagnosis.is_some_and(|own| !own.foreign.is_empty());
    let misled = Vec::from_iter(workers.all().filter(|worker| is_misled && !worker.needs_reboot));
    let restarts = each(&misled, |node| Step::RestartKubelet { node });
    draft.side_by_side("Restart what watches etcd", restarts);
    common::close(&mut draft, all);
    Ok(draft)
}

/// Before 1.10.5, Talos cannot restore a member that has several peer URLs. So it restores with
/// one, and this step gives it the others.
fn narrow(draft: &mut Draft, first: &Target<'_>) -> Result<Option<Step>, Box<Finding>> {
    let peers = Vec::from_iter(first.peers());
    let [one, _, ..] = peers[..] else { return Ok(None) };
    if first.node.version > Version::v1(10) {
        return Ok(None);
    }
    let narrowed = first
        .stage(ConfigStage::Moved)
        .and_then(|moved| moved.with_etcd_advertising(&[one], &peers));
    draft.provide(first, ConfigStage::Moved, narrowed)?;
    Ok(Some(Step::Restart { node: first.name().clone(), config: ConfigStage::Final }))
}
