//! What each node is to become. Every command names it in the same way: a `start`, which may be an
//! `End` of an earlier run, a mapping on top of that, and the `repairs` that a recovery needs.

mod changes;
mod end;
mod repairs;
mod start;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

pub use end::End;
use ipnet::IpNet;
pub use repairs::{Proposal, proposals};

use super::diagnosis::Diagnosis;
use super::target::{is_member, needs_reboot};
use super::{Finding, Request, Target, Work, draft, preflight, uses};
use crate::config::MachineConfig;
use crate::engine::Job;
use crate::mapping::Mapping;
use crate::model::{Digest, NodeName};
use crate::talos_move::inventory::{Inventory, Node};
use crate::talos_move::runbook::{ConfigStage, Machine, Purpose, Step};

#[derive(Debug)]
pub(super) struct Destination<'a> {
    /// For the nodes that answer. Some are missing if a config cannot be rewritten.
    pub targets: Vec<Target<'a>>,
    /// For the machines of an earlier run that do not.
    absent: Vec<(NodeName, Machine, MachineConfig)>,
    /// Old address to new, for whatever the talosconfig may still name.
    pub moved: BTreeMap<IpAddr, IpAddr>,
    pub findings: Vec<Finding>,
}

impl<'a> Destination<'a> {
    pub fn of(request: &Request<'a>, diagnosis: Option<&Diagnosis<'a>>) -> Self {
        let Request { inventory, recovery, .. } = *request;
        let start = match recovery {
            Some(recovery) => start::of(inventory, recovery.end.as_ref()),
            None => Cow::Borrowed(inventory),
        };
        let given = Request { inventory: &start, ..*request };
        let (mut moved, mut findings) = (arrivals(&given, diagnosis), Vec::new());
        let rest =
            |mapping: &Mapping| mapping.after_arrivals(&moved, |old| start.holder(old).is_some());
        let (mut mapping, mut patches) = (rest(request.mapping), Cow::Borrowed(request.patches));
        if let Some(nodes) =
            repairs::left_to_a_move(&Request { mapping: &mapping, ..given }, diagnosis)
        {
            findings.push(Finding::StillToMove { nodes });
            (mapping, patches) = (rest(&Mapping::default()), Cow::default());
        }
        let planned = Request { mapping: &mapping, patches: &patches, ..given };
        findings.extend(preflight::of_the_mapping(&planned));

        let (mut wanted, unwritable) = Target::all(&start, &planned);
        // A collision across the cluster has been named once, and need not be again for each config.
        let is_explained = findings.iter().any(Finding::is_collision);
        findings.extend(unwritable.iter().filter(|_| !is_explained).cloned());
        if recovery.is_some() {
            findings.extend(repairs::make(&mut wanted, request, diagnosis).err().map(|own| *own));
        }
        if unwritable.is_empty() {
            findings.extend(preflight::of_the_settings(&planned, &wanted));
        }
        if unwritable.is_empty() && (recovery.is_some() || request.has_work(&wanted)) {
            findings.extend(preflight::of_the_destination(&planned, &wanted));
        }

        moved.extend(recovery.into_iter().flat_map(|own| own.missed.clone()));
        moved.extend(wanted.iter().flat_map(draft::moved));
        let nodes = BTreeMap::from_iter(inventory.nodes.iter().map(|node| (&node.id, node)));
        let is_fenced = |node| recovery.is_some_and(|own| own.consent.fenced.contains(node));
        let is_recovery = matches!(request.purpose(), Purpose::Rescue | Purpose::Restore);
        let (mut targets, mut absent) = (Vec::new(), Vec::new());
        for own in wanted {
            match nodes.get(&own.node.id) {
                Some(node) => targets.push(from_here(own, node, request)),
                // A recovery goes on without a node that it has named as unreached.
                None if is_recovery && !is_fenced(own.name()) => {}
                None => absent.push((own.name().clone(), draft::machine(&own, None), own.config)),
            }
        }
        Target::admit_spare(&mut targets, request.options.spare);
        findings.extend(request.end().into_iter().flat_map(|end| end.conflicts.clone()));
        Self { targets, absent, moved, findings }
    }

    /// Lets the new runbook recognise what earlier ones left behind, fenced machines included.
    pub fn pass_on(&self, end: Option<&End>, work: &mut Work) {
        let heir = &mut work.runbook;
        for (name, machine, config) in &self.absent {
            let configs = [(ConfigStage::Final, Digest::of(config.text()))].into();
            let forwarded = end.is_some_and(|end| end.pasts(name).any(|own| own.forwarded));
            heir.machines.insert(
                name.clone(),
                Machine { configs, forwarded, from: machine.to, ..machine.clone() },
            );
            work.configs.insert((name.clone(), ConfigStage::Final), config.clone());
        }
        let held = heir.machines.values().flat_map(|own| &own.after).map(IpNet::addr);
        let (held, mut moved) = (BTreeSet::from_iter(held), self.moved.clone());
        for (name, machine) in &mut heir.machines {
            let pasts = Vec::from_iter(end.into_iter().flat_map(|end| end.pasts(name)));
            machine.inherited.extend(pasts.iter().flat_map(|past| past.configs.values().copied()));
            let had = Vec::from_iter(pasts.iter().rev().flat_map(|past| [past.to, past.from]));
            // What it has staged may yet take it to its other address.
            let other = had.iter().find(|own| **own != machine.to && machine.from == machine.to);
            machine.from = other.copied().unwrap_or(machine.from);
            moved.extend(
                had.into_iter().filter(|own| !held.contains(own)).map(|own| (own, machine.to)),
            );
        }
        let arrived = end.and_then(End::moved).into_iter().flatten().map(|(old, new)| {
            (*old, *moved.get(new).filter(|_| !held.contains(new)).unwrap_or(new))
        });
        heir.moved.extend(Vec::from_iter(arrived).into_iter().chain(moved));
        let is_due =
            heir.steps().all(|step| ![Step::UpdateTalosconfig, Step::PlanTheRest].contains(step));
        if let Some(phase) = heir.phases.last_mut().filter(|_| is_due && !heir.moved.is_empty()) {
            phase.steps.push(Step::UpdateTalosconfig);
        }
    }
}

/// Old address to new, for the nodes that have moved already.
fn arrivals(start: &Request<'_>, diagnosis: Option<&Diagnosis<'_>>) -> BTreeMap<IpAddr, IpAddr> {
    let Request { inventory, mapping, .. } = *start;
    let mut arrivals = uses::arrivals(mapping, inventory);
    let is_held = |address| inventory.holder(address).is_some();
    let known = start.recovery.into_iter().flat_map(|own| &own.known);
    let known =
        known.filter_map(|name| name.as_str().parse().ok()).map(|old| (old, mapping.after(old)));
    arrivals.extend(known.filter(|&(old, new)| !is_held(old) && is_held(new)));
    if start.purpose() == Purpose::Rescue && start.end().is_none() {
        // A rescue moves no node onto the address of another, so nodes that trade theirs have done so.
        let members = diagnosis.map(Diagnosis::moved).unwrap_or_default();
        let taken =
            BTreeSet::from_iter(mapping.address_pairs().chain(members.clone()).map(|own| own.1));
        let is_traded = |old| is_held(old) && taken.contains(&old);
        arrivals
            .extend(mapping.address_pairs().filter(|&(old, new)| is_traded(old) && is_held(new)));
        arrivals.extend(members);
    }
    arrivals
}

/// The same destination, for the node as it is now.
fn from_here<'a>(wanted: Target<'_>, node: &'a Node, request: &Request<'a>) -> Target<'a> {
    let (start, end) = (wanted.node, request.end());
    let successor = |address: IpAddr| {
        let mut own = start.addresses.iter().map(|own| own.net.addr());
        let linked = own.find(|own| end.is_some_and(|end| end.links(*own, address)));
        let own = start.holds(address).then_some(address);
        let own = own.or(linked).or((address == node.address).then_some(start.address))?;
        wanted.addresses.iter().find(|net| net.addr() == wanted.successor(own)).copied()
    };
    let lost = node.addresses.iter().filter(|own| !wanted.addresses.contains(&own.net));
    let renumbered = lost.filter_map(|own| Some((own.net, successor(own.net.addr())?))).collect();
    let is_at_start = node.config == start.config && node.address == start.address;
    let mut target = Target {
        node,
        is_member: is_member(request.inventory, node),
        is_untouched: is_at_start && request.purpose() != Purpose::Rollback,
        was_reassigned: end.is_some_and(|end| end.has_reassigned(&node.name)),
        widening: Default::default(),
        ..wanted
    };
    if !is_at_start {
        (target.base, target.renumbered) = (node.config.without_note(), renumbered);
        target.lasting = node.config.base().unwrap_or_else(|| target.base.clone());
        target.needs_reboot = needs_reboot(node, &target.config, &target.addresses);
    }
    // What was applied without a reboot, and gave no address, is taken back without one.
    let machine = end.and_then(|end| end.machine(&node.id));
    let was_live = machine.is_some_and(|(_, own)| {
        own.is(node.live.running, &[ConfigStage::Pinned, ConfigStage::NewRanges])
    });
    target.needs_reboot &= !(was_live && target.config == start.config && request.is_going_back());
    target.is_unproven = request.purpose() == Purpose::Move && node.has_overlay() && target.moves();
    target
}

/// Whether it is a control plane that answers.
fn is_present(inventory: &Inventory, node: &Node) -> bool {
    inventory.control_planes().any(|own| own.id == node.id)
}
