//! Restore: every old member is emptied or known to be off; then one node starts from the
//! snapshot and the others join it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::proofs::Proofs;
use super::{Destination, check_fences, lead_to, repoint, unchanged};
use crate::model::{Consent, NodeName, Version};
use crate::talos_move::inventory::Inventory;
use crate::talos_move::plan::draft::Draft;
use crate::talos_move::plan::strategy::common::{self, MANY, Workers, each};
use crate::talos_move::plan::strategy::turns::Turns;
use crate::talos_move::plan::survivor::Endpoint;
use crate::talos_move::plan::{Finding, Options, Plan, Target, Work};
use crate::talos_move::runbook::{ConfigStage, Lineage, Purpose, Step};

/// `members` are those that the snapshot and the nodes' own data know of. Without a
/// `destination`, the nodes stay where they are.
pub fn restore<'a>(
    inventory: &'a Inventory,
    destination: Option<&Destination<'_>>,
    members: &BTreeMap<NodeName, BTreeSet<IpAddr>>,
    consent: &Consent,
) -> Plan<'a> {
    let options = Options { spare: destination.and_then(Destination::spare), ..Options::default() };
    let mut plan = Plan::new(Purpose::Restore, options);
    let mut absent = members.clone();
    absent.retain(|name, _| inventory.nodes.iter().all(|node| node.name != *name));
    for (name, machine) in
        destination.into_iter().flat_map(|destination| destination.absent(inventory))
    {
        absent.entry(name.clone()).or_default().extend(machine.addresses());
    }
    check_fences(&mut plan, inventory, absent.keys().cloned().collect(), consent);

    let target = |node| {
        destination.map_or_else(
            || unchanged(inventory, node),
            |destination| destination.target(inventory, node),
        )
    };
    let mut targets: Vec<_> = inventory.nodes.iter().map(target).collect();
    Target::admit_spare(&mut targets, options.spare);
    let control_planes = targets.iter().filter(|target| target.node.is_control_plane());
    plan.add(Proofs::of(control_planes).finding(consent));
    let lost = absent.into_values().flatten().collect();
    plan.adopt(
        choose_first(&mut targets, &lost)
            .and_then(|first| work(inventory, &targets, &first, options)),
    );
    if let (Some(work), Some(destination)) = (&mut plan.work, destination) {
        destination.pass_on(inventory, work);
    }
    plan.targets = targets;
    plan.involve_kubernetes(inventory, destination);
    plan
}

/// Chooses the node that starts from the snapshot, and makes sure that the others can find it.
fn choose_first(
    targets: &mut [Target<'_>],
    lost: &BTreeSet<IpAddr>,
) -> Result<NodeName, Box<Finding>> {
    let control_planes = targets.iter().filter(|target| target.node.is_control_plane());
    let first = control_planes
        .min_by_key(|target| {
            (target.node.live.etcd.has_data, !Endpoint::of(target, targets).is(target.name()))
        })
        .ok_or(Finding::NoQuorum)?;
    let (name, address) = (first.name().clone(), first.to());
    repoint(targets, |endpoint| lost.contains(&endpoint).then_some(address))?;
    lead_to(targets, &name, |target| target.node.is_control_plane());
    Ok(name)
}

fn work(
    inventory: &Inventory,
    all: &[Target<'_>],
    first: &NodeName,
    options: Options,
) -> Result<Work, Box<Finding>> {
    let mut draft = Draft::default();
    let first = rebuild(&mut draft, inventory, all, first, options)?;
    common::close(&mut draft, all);
    let mut work = draft.finish(Purpose::Restore, inventory, all, first)?;
    work.runbook.lineage = Lineage::default();
    Ok(work)
}

/// Builds a new etcd from the newest copy in the state, beginning on the named node.
pub(super) fn rebuild<'t, 'a>(
    draft: &mut Draft,
    inventory: &'t Inventory,
    all: &'t [Target<'a>],
    name: &NodeName,
    options: Options,
) -> Result<&'t Target<'a>, Box<Finding>> {
    let control_planes: Vec<_> =
        all.iter().filter(|target| target.node.is_control_plane()).collect();
    let (first, others): (Vec<_>, Vec<_>) =
        control_planes.iter().partition(|target| target.name() == name);
    let first = *first.first().ok_or(Finding::NoQuorum)?;
    let mut turns = Turns::new(inventory, all, options.spare);
    let workers = Workers::of(all, options).except(|worker| turns.involves(worker));

    let proofs = Proofs::of(control_planes.iter().copied());
    proofs.before_any_change(draft);
    common::open(draft, all);
    proofs.after_repairs(draft);
    workers.stage(draft);
    draft.phase_at_once(
        "Set aside the old etcd data",
        MANY,
        each(&control_planes, |node| Step::Empty { node }),
    );
    draft.phase("Your turn", common::operator(all, first, None));
    let room = turns.clear_the_way_for(first, draft)?;
    draft.phase("Free the address", room);
    let widen = narrow(draft, first)?;
    let recover = [Step::Recover { node: name.clone() }];
    draft.phase("Restore etcd", recover.into_iter().chain(widen).chain([Step::Gate]));
    let joins = turns.in_order(&others, draft)?;
    draft.phase("Add the members back to etcd", joins);
    workers.finish(draft);
    // Revisions start again from the snapshot's, so a watcher would wait for ones that never come.
    let unbooted: Vec<_> = workers.all().filter(|worker| !worker.needs_reboot).collect();
    draft.phase_at_once(
        "Restart what watches etcd",
        MANY,
        each(&unbooted, |node| Step::RestartKubelet { node }),
    );
    Ok(first)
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
