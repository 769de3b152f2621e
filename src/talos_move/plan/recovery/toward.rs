//! A move from wherever the nodes are to one end of an earlier run: back to its original configs for
//! a rollback, or on to its final ones when its own steps no longer fit. Nothing is restored, so what
//! was written meanwhile stays.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::{Destination, check_fences, repoint};
use crate::model::Consent;
use crate::talos_move::inventory::{Inventory, Node};
use crate::talos_move::plan::{
    Finding, Options, Plan, Strategy, Target, Unsuited, kubernetes, strategy, survivor,
};
use crate::talos_move::runbook::{ConfigStage, Purpose};

/// A rollback takes the move's own strategy where it can, so that it keeps the copies of the data that
/// were approved. Only scale-down works from any state.
pub fn back<'a>(
    inventory: &'a Inventory,
    origin: &Destination<'_>,
    consent: &Consent,
    options: Options,
    chosen: Option<Strategy>,
) -> Plan<'a> {
    let with = |strategy| toward(inventory, origin, consent, Options { strategy, ..options });
    let strategy = chosen.or(origin.book.strategy).unwrap_or_default();
    let is_voter = |node: &Node| node.live.etcd.is_serving();
    let is_whole = inventory.control_planes().all(is_voter)
        && inventory.members().map(<[_]>::len) == Some(inventory.control_planes().count());
    if strategy == Strategy::ScaleDown {
        return with(strategy);
    }
    let mut plan = with(strategy);
    plan.add((!is_whole).then_some(Finding::Unsuited { strategy, why: Unsuited::MemberDown }));
    let objection = plan
        .findings
        .iter()
        .find(|own| matches!(own, Finding::Unsuited { .. } | Finding::Overlap { .. }));
    let Some(objection) = objection.filter(|_| chosen.is_none()) else { return plan };
    let mut shrinking = with(Strategy::ScaleDown);
    shrinking.add([Finding::ScalesDown { why: objection.to_string() }]);
    shrinking
}

pub fn toward<'a>(
    inventory: &'a Inventory,
    destination: &Destination<'_>,
    consent: &Consent,
    options: Options,
) -> Plan<'a> {
    let purpose = if destination.end == ConfigStage::Original {
        Purpose::Rollback
    } else {
        destination.book.purpose
    };
    let mut plan = Plan::new(purpose, options);
    let absent = || destination.absent(inventory);
    check_fences(&mut plan, inventory, absent().map(|(name, _)| name.clone()).collect(), consent);
    if inventory.members().is_none() {
        plan.add(without_quorum(inventory, destination));
    }

    let mut targets: Vec<_> =
        inventory.nodes.iter().map(|node| destination.target(inventory, node)).collect();
    let lost = absent().flat_map(|(_, machine)| machine.addresses()).collect();
    plan.add(replace_endpoint(&mut targets, &lost).err().map(|finding| *finding));
    Target::admit_spare(&mut targets, options.spare);
    let is_out_of_place =
        |target: &Target<'_>| target.node.is_control_plane() && !target.is_member_in_place();
    let anyone_rejoins = targets.iter().any(is_out_of_place);
    for target in &mut targets {
        target.may_rejoin = anyone_rejoins;
        // What was applied without a reboot, and gave no address, is taken back without one.
        let machine = destination.book.machines.get(target.name());
        let was_live = machine.is_some_and(|own| {
            own.is(target.node.live.running, &[ConfigStage::Pinned, ConfigStage::NewRanges])
        });
        target.needs_reboot &= !was_live || destination.end != ConfigStage::Original;
        if !options.carry && !inventory.operator.contains_key(&target.to()) {
            plan.add([Finding::NoRoute { node: target.name().clone(), address: target.to() }]);
        }
    }

    let is_needed = anyone_rejoins
        || targets.iter().any(Target::changes_anything)
        || !destination.edits().is_empty()
        || kubernetes::lags(inventory);
    if is_needed || destination.end == ConfigStage::Final {
        survivor::lead_joiners(&mut targets, options);
        plan.adopt(strategy::work(purpose, inventory, &targets, options));
    }
    if let Some(work) = &mut plan.work {
        destination.pass_on(inventory, work);
        let known = destination.book.lineage.cluster.filter(|_| destination.history.len() == 1);
        work.runbook.lineage.cluster = work.runbook.lineage.cluster.or(known);
    }
    plan.targets = targets;
    plan.involve_kubernetes(inventory, Some(destination));
    plan
}

/// One member alone may be down, as after a wrong gateway. Of several, none can be told to leave.
fn without_quorum(inventory: &Inventory, destination: &Destination<'_>) -> Option<Finding> {
    if let Some(late) = inventory.control_planes().find(|node| node.live.etcd.is_late()) {
        return Some(Finding::Late { node: late.name.clone() });
    }
    let holders = Vec::from_iter(inventory.nodes.iter().filter(|node| node.live.etcd.has_data));
    match holders[..] {
        [only] if only.name == destination.history.last()?.survivor => None,
        [only] if only.live.etcd.may_be_voter() => {
            Some(Finding::GoesOnAlone { node: only.name.clone() })
        }
        _ => Some(Finding::NoQuorum),
    }
}

/// Where the cluster endpoint was a node that is lost, a member takes its place. The members get it
/// at once, since Talos removes the lost one through it.
fn replace_endpoint(
    targets: &mut [Target<'_>],
    lost: &BTreeSet<IpAddr>,
) -> Result<(), Box<Finding>> {
    let members = targets.iter().filter(|target| target.is_member);
    let heir = members
        .min_by_key(|target| (!target.node.live.etcd.is_serving(), !target.is_member_in_place()));
    let Some((now, then)) = heir.map(|heir| (heir.node.peers.first().copied(), heir.to())) else {
        return Ok(());
    };
    repoint(targets, |endpoint| lost.contains(&endpoint).then_some(then))?;
    for member in targets.iter_mut().filter(|target| target.is_member) {
        let is_lost =
            member.before().endpoint_address().is_some_and(|endpoint| lost.contains(&endpoint));
        if let Some(url) = now.and_then(|now| member.endpoint_at(now)).filter(|_| is_lost) {
            member.base = member
                .base
                .moved_to_endpoint(&url)
                .map_err(|error| Finding::unwritable(member.node, &error))?;
        }
    }
    Ok(())
}
