//! Plans for when things have gone wrong. They start from what the nodes show, not from what a
//! run believed, and are carried out by the same steps as a move.

mod changes;
mod proofs;
mod redirect;
mod rescue;
mod restore;
mod toward;

use std::collections::{BTreeMap, BTreeSet};
use std::mem::swap;
use std::net::IpAddr;

pub use redirect::{Redirect, onward};
pub use rescue::{EtcdCopy, Rescue, Symptom, rescue, restore_names};
pub use restore::restore;
pub use toward::{back, toward};

use super::survivor::Endpoint;
use super::{Finding, Pin, Plan, Target, Work};
use crate::config::MachineConfig;
use crate::engine::Job;
use crate::kubernetes::edits::Edit;
use crate::model::{Consent, Digest, NodeName};
use crate::talos_move::inventory::{Inventory, Node};
use crate::talos_move::runbook::{ConfigStage, Machine, Runbook, Step};

/// One end of an earlier run, as a place to go to.
#[derive(Clone, Debug)]
pub struct Destination<'a> {
    pub book: &'a Runbook,
    /// `Original` or `Final`.
    pub end: ConfigStage,
    /// Each machine's config at that end.
    pub configs: BTreeMap<NodeName, MachineConfig>,
    /// Every run so far, whose configs the nodes may still have.
    pub history: Vec<&'a Runbook>,
}

impl Destination<'_> {
    /// A node that the earlier run did not know stays as it is.
    fn target<'n>(&self, inventory: &Inventory, node: &'n Node) -> Target<'n> {
        let known = self.book.machines.iter().find(|(_, machine)| machine.id == node.id);
        let Some((machine, config)) =
            known.and_then(|(name, machine)| Some((machine, self.configs.get(name)?)))
        else {
            return unchanged(inventory, node);
        };
        let (planned, main) = self.end_of(machine);
        // An address that was added to the config since stays.
        let stated = config.settings().links.iter().flat_map(|link| &link.addresses);
        let kept = stated.filter(|net| node.addresses.iter().any(|own| own.net == **net));
        let addresses = Vec::from_iter(planned.iter().chain(kept).copied());
        let counterpart = |address: IpAddr| {
            if self.end == ConfigStage::Original {
                self.book.moved.iter().find(|(_, new)| **new == address).map(|(old, _)| *old)
            } else {
                self.book.moved.get(&address).copied()
            }
        };
        let renumbered =
            node.addresses.iter().filter(|own| !addresses.contains(&own.net)).filter_map(|own| {
                let address = own.net.addr();
                let wanted = [
                    Some(address),
                    counterpart(address),
                    (address == node.address).then_some(main),
                ];
                let new = wanted
                    .into_iter()
                    .flatten()
                    .find_map(|wanted| addresses.iter().find(|net| net.addr() == wanted))?;
                Some((own.net, *new))
            });
        Target::toward(inventory, node, config.clone(), addresses.clone(), renumbered.collect())
    }

    fn end_of<'m>(&self, machine: &'m Machine) -> (&'m [ipnet::IpNet], IpAddr) {
        if self.end == ConfigStage::Original {
            (&machine.before, machine.from)
        } else {
            (&machine.after, machine.to)
        }
    }

    /// What the objects in Kubernetes are to hold at this end. The last run knows all their values so far.
    pub(super) fn edits(&self) -> Vec<Edit> {
        let of = |book: &Runbook| book.kubernetes.as_ref().map(|desired| desired.edits.clone());
        if self.end == ConfigStage::Original {
            self.history
                .iter()
                .rev()
                .find_map(|book| of(book))
                .into_iter()
                .flatten()
                .map(Edit::back)
                .collect()
        } else {
            of(self.book).unwrap_or_default()
        }
    }

    pub fn spare(&self) -> Option<IpAddr> {
        self.book.machines.values().find_map(|machine| machine.spare)
    }

    /// The machines of the earlier run that did not answer.
    fn absent<'s>(
        &'s self,
        inventory: &'s Inventory,
    ) -> impl Iterator<Item = (&'s NodeName, &'s Machine)> {
        self.book
            .machines
            .iter()
            .filter(|(_, machine)| inventory.nodes.iter().all(|node| node.id != machine.id))
    }

    /// Lets the new runbook recognise what earlier ones left behind, fenced machines included.
    fn pass_on(&self, inventory: &Inventory, work: &mut Work) {
        let heir = &mut work.runbook;
        // One that comes back still has this end to go to.
        for (name, machine) in self.absent(inventory) {
            let mut machine = Machine { configs: BTreeMap::new(), ..machine.clone() };
            if self.end == ConfigStage::Original {
                swap(&mut machine.from, &mut machine.to);
                swap(&mut machine.before, &mut machine.after);
            }
            if let Some(config) = self.configs.get(name) {
                machine.configs.insert(ConfigStage::Final, Digest::of(config.text()));
                work.configs.insert((name.clone(), ConfigStage::Final), config.clone());
            }
            heir.machines.insert(name.clone(), machine);
        }
        // The talosconfig has yet to follow the nodes that have moved already.
        if self.end == ConfigStage::Final && !self.book.moved.is_empty() {
            heir.moved.extend(&self.book.moved);
            let update = Step::UpdateTalosconfig;
            if !heir.steps().any(|step| *step == update) {
                heir.phases
                    .last_mut()
                    .into_iter()
                    .for_each(|phase| phase.steps.push(update.clone()));
            }
        }
        for machine in heir.machines.values_mut() {
            let past = self
                .history
                .iter()
                .flat_map(|book| book.machines.values())
                .filter(|past| past.id == machine.id);
            machine.inherited.extend(past.clone().flat_map(|past| past.configs.values().copied()));
            // What it has staged may yet take it to its other address.
            if machine.from == machine.to {
                machine.from = past
                    .flat_map(Machine::addresses)
                    .find(|address| *address != machine.to)
                    .unwrap_or(machine.to);
            }
        }
    }
}

fn unchanged<'n>(inventory: &Inventory, node: &'n Node) -> Target<'n> {
    let addresses = node.addresses.iter().map(|own| own.net).collect();
    // Where the state file is lost, nothing else would take back what an earlier run has set.
    let own = [node.address];
    let started =
        node.config.keeps_etcd_stopped().then(|| node.config.with_etcd_advertising(&own, &own));
    let config = started.and_then(Result::ok).unwrap_or_else(|| node.config.clone());
    Target::toward(inventory, node, config, addresses, Vec::new())
}

/// An old member that reip cannot reach may be alive, and would return as a second cluster.
fn check_fences(
    plan: &mut Plan<'_>,
    inventory: &Inventory,
    absent: BTreeSet<NodeName>,
    consent: &Consent,
) {
    let why = |node: &NodeName| {
        let missing = inventory.missing.iter().find(|missing| missing.name == *node);
        missing.map_or("no answer at its addresses".into(), |missing| missing.error.clone())
    };
    let unfenced = absent.into_iter().filter(|node| !consent.fenced.contains(node));
    plan.add(unfenced.map(|node| Finding::Unfenced { error: why(&node), node }));
    let alive = inventory.nodes.iter().filter(|node| consent.fenced.contains(&node.name));
    plan.add(alive.map(|node| Finding::FencedButUp { node: node.name.clone() }));
}

/// Points joiners straight at the survivor until they are in. With Kubernetes down, a VIP, a name
/// or a load balancer may not lead to it.
fn lead_to(targets: &mut [Target<'_>], survivor: &NodeName, joins: impl Fn(&Target<'_>) -> bool) {
    let Some(address) =
        targets.iter().find(|target| target.name() == survivor).map(Target::etcd_address)
    else {
        return;
    };
    let is_direct = |target| Endpoint::of(target, targets).is(survivor);
    let needs: Vec<_> = targets.iter().map(|target| joins(target) && !is_direct(target)).collect();
    for (target, needs_detour) in targets.iter_mut().zip(needs) {
        target.may_rejoin |= joins(target);
        target.detour = target.endpoint_at(address).filter(|_| needs_detour);
    }
}

/// Replaces a cluster endpoint that is the address of no node any more.
fn repoint(
    targets: &mut [Target<'_>],
    heir: impl Fn(IpAddr) -> Option<IpAddr>,
) -> Result<(), Box<Finding>> {
    let replacement = |target| match Endpoint::of(target, targets) {
        Endpoint::Outside(host) => Target::endpoint_at(target, heir(host.address()?)?),
        Endpoint::Node(_) | Endpoint::Vip(_) | Endpoint::Unset => None,
    };
    let replacements: Vec<_> = targets.iter().map(replacement).collect();
    for (target, url) in targets.iter_mut().zip(replacements) {
        if let Some(url) = url {
            target.config = target
                .config
                .moved_to_endpoint(&url)
                .map_err(|error| Finding::unwritable(target.node, &error))?;
            target.pins.push(Pin::Endpoint(url));
        }
    }
    Ok(())
}
