//! Gives an unfinished move another destination.

use std::collections::BTreeMap;

use super::{Destination, check_fences, toward};
use crate::config::{ConfigError, MachineConfig, MachineType, rewrite, rewrite_patched};
use crate::mapping::Mapping;
use crate::mapping::search::Matcher;
use crate::model::{Consent, Digest, NodeName};
use crate::talos_move::inventory::Inventory;
use crate::talos_move::plan::draft::Draft;
use crate::talos_move::plan::strategy::common::{MANY, each};
use crate::talos_move::plan::{Finding, Options, Plan, Request, Target, Work, preflight};
use crate::talos_move::runbook::{ConfigStage, Machine, Purpose, Runbook, Step};

#[derive(Clone, Copy, Debug)]
pub struct Redirect<'a> {
    /// Where the move began.
    pub origin: &'a Destination<'a>,
    /// Where it was going, and by which mapping.
    pub planned: &'a Destination<'a>,
    pub earlier: &'a Mapping,
    /// Its left side has the original addresses.
    pub mapping: &'a Mapping,
    pub patches: &'a BTreeMap<String, String>,
}

impl Redirect<'_> {
    /// The move as if it had been planned with the new mapping, and its final configs.
    pub fn runbook(&self) -> Result<(Runbook, BTreeMap<NodeName, MachineConfig>), Box<Finding>> {
        self.check_left_side()?;
        let (mut book, mut configs) = (self.planned.book.clone(), BTreeMap::new());
        let mut originals = Vec::from_iter(self.origin.book.moved.keys().copied());
        for (name, machine) in &mut book.machines {
            let Some(first) = self.origin.book.machines.get(name) else { continue };
            let config = self.config(name, first, machine);
            let config = config.map_err(|error| Finding::Unwritable {
                node: name.clone(),
                error: error.to_string(),
            })?;
            configs.extend(config.map(|config| (name.clone(), config)));
            let moved = |net: &_| self.mapping.interface(*net).map_or(*net, |moved| moved.to);
            (machine.from, machine.to) = (machine.to, self.mapping.after(first.from));
            machine.before =
                std::mem::replace(&mut machine.after, first.before.iter().map(moved).collect());
            originals.extend(first.before.iter().map(|net| net.addr()));
        }
        // Whatever names an address on the way, as the talosconfig may, follows too.
        let planned = std::mem::take(&mut book.moved);
        for &original in &originals {
            let meant = planned.get(&original).copied().unwrap_or(original);
            let aliases = planned.iter().filter(|(_, to)| **to == meant).map(|(from, _)| *from);
            let on_the_way = aliases.chain([meant]).filter(|own| !originals.contains(own));
            book.moved.extend(
                on_the_way.chain([original]).map(|own| (own, self.mapping.after(original))),
            );
        }
        book.moved.retain(|old, new| old != new);
        let matcher = Matcher::new(self.mapping);
        for edit in book.kubernetes.iter_mut().flat_map(|desired| &mut desired.edits) {
            *edit = edit.clone().redirected(&matcher);
        }
        Ok((book, configs))
    }

    /// A mapping from the planned addresses to the true ones would move every node back.
    fn check_left_side(&self) -> Result<(), Box<Finding>> {
        let mentions = self.origin.configs.values().flat_map(MachineConfig::mentions);
        let own =
            self.origin.book.machines.values().flat_map(|own| &own.before).map(|net| net.addr());
        let used = Vec::from_iter(own.chain(mentions.filter_map(|mention| mention.value.host())));
        let is_used =
            |pair: &&_| used.iter().any(|old| self.mapping.pairs_for(*old).any(|own| own == *pair));
        let was_known = |pair: &&crate::mapping::Pair| {
            self.earlier.pairs().iter().any(|own| own.old == pair.old)
        };
        match self.mapping.pairs().iter().find(|pair| !is_used(pair) && !was_known(pair)) {
            Some(pair) => {
                Err(Finding::NotOriginal { line: pair.line, old: pair.old.to_string() }.into())
            }
            None => Ok(()),
        }
    }

    fn config(
        &self,
        name: &NodeName,
        first: &Machine,
        last: &Machine,
    ) -> Result<Option<MachineConfig>, ConfigError> {
        let (Some(original), Some(planned)) =
            (self.origin.configs.get(name), self.planned.configs.get(name))
        else {
            return Ok(None);
        };
        let states = |config: &MachineConfig, address| {
            config.settings().networks().any(|net| net.addr() == address)
        };
        // What a lease gave the node is known only from the config that made it static.
        let mut start = match !states(original, first.from) && states(planned, last.to) {
            true => rewrite(planned, &self.earlier.reversed())?.config,
            false => original.clone(),
        };
        if let (None, Some(hostname)) = (&start.settings().hostname, &planned.settings().hostname) {
            start = start.with_hostname(hostname)?;
        }
        if planned.settings().machine_type == Some(MachineType::ControlPlane) {
            start = start.as_control_plane()?;
        }
        let mut keys = [name.to_string(), first.from.to_string()].into_iter();
        let patch = keys.find_map(|key| self.patches.get(&key)).map(String::as_str);
        Ok(Some(rewrite_patched(&start, self.mapping, patch)?.config))
    }
}

/// The way from where the nodes are to a new destination.
pub fn onward<'a>(request: Request<'a>, end: &Destination<'_>, consent: &Consent) -> Plan<'a> {
    let Request { inventory, options, .. } = request;
    let is_stuck =
        inventory.control_planes().any(|node| node.live.etcd.has_data && !node.live.time_synced);
    let mut plan = if is_stuck {
        wake(inventory, end, consent, options)
    } else {
        toward(inventory, end, consent, options)
    };
    let mut findings = preflight::of_links(&request, &plan.targets);
    for target in &plan.targets {
        let (node, address, new) = (target.name().clone(), target.node.address, target.to());
        if !options.carry && inventory.occupied.contains(&new) {
            findings.push(Finding::Occupied { address, target: new });
        }
        let ranges = target.changes_ranges().then(|| target.after().pod_subnets.first()).flatten();
        findings.extend(ranges.map(|_| Finding::Unwritable {
            node,
            error: "a pod or service range cannot change on the way".into(),
        }));
    }
    plan.add(findings);
    plan
}

/// Control planes that have booted on a subnet which the site lacks have no time. So their etcd does
/// not start, and the workers get no certificate and cannot be seen. This gives the control planes the
/// true network next to the planned one, after which the rest is an ordinary move.
fn wake<'a>(
    inventory: &'a Inventory,
    end: &Destination<'_>,
    consent: &Consent,
    options: Options,
) -> Plan<'a> {
    let mut plan = Plan::new(Purpose::Move, options);
    let absent = end.absent(inventory).filter(|(_, machine)| machine.is_control_plane());
    check_fences(&mut plan, inventory, absent.map(|(name, _)| name.clone()).collect(), consent);
    let targets = Vec::from_iter(inventory.nodes.iter().map(|node| end.target(inventory, node)));
    plan.adopt(waking(inventory, end, &targets));
    Plan { targets, ..plan }
}

fn waking(
    inventory: &Inventory,
    end: &Destination<'_>,
    all: &[Target<'_>],
) -> Result<Work, Box<Finding>> {
    let members = Vec::from_iter(all.iter().filter(|target| target.node.is_control_plane()));
    let mut draft = Draft::default();
    for target in &members {
        let both = target.stage(ConfigStage::BothAddresses).and_then(|both| {
            let routed = both.with_network_of(&target.config, None)?;
            if target.after().ntp.is_empty() {
                Ok(routed)
            } else {
                routed.with_ntp(&target.after().ntp)
            }
        });
        draft.provide(target, ConfigStage::BothAddresses, both)?;
    }
    let pins = each(&members, |node| Step::Configure { node, config: ConfigStage::Pinned });
    draft.phase_at_once("Keep the current addresses for now", MANY, pins);
    let tries = members.iter().map(|own| Step::Try {
        node: own.name().clone(),
        config: ConfigStage::BothAddresses,
        via: own.to(),
    });
    draft.phase_at_once("Add the new addresses, gateway, DNS and NTP", MANY, tries);
    draft.phase_at_once(
        "Wait for the nodes",
        MANY,
        end.book.machines.keys().map(|node| Step::Await { node: node.clone() }),
    );
    draft.phase("Your turn", [Step::PlanTheRest]);

    let survivor = members
        .iter()
        .min_by_key(|own| (*own.name() != end.book.survivor, !own.node.live.etcd.has_data));
    let mut work = draft.finish(Purpose::Move, inventory, all, survivor.ok_or(Finding::NoData)?)?;
    (work.runbook.moved, work.runbook.lineage) = (end.book.moved.clone(), end.book.lineage);
    work.runbook.kubernetes = end.book.kubernetes.clone();
    for (name, machine) in end.absent(inventory) {
        let mut machine = machine.clone();
        if let Some(config) = end.configs.get(name) {
            machine
                .inherited
                .extend(machine.configs.insert(ConfigStage::Final, Digest::of(config.text())));
            work.configs.insert((name.clone(), ConfigStage::Final), config.clone());
        }
        work.runbook.machines.insert(name.clone(), machine);
    }
    Ok(work)
}
