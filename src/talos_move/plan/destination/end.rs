//! One end of an earlier run, as a place to go to.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;

use crate::config::{ConfigError, MachineConfig, rewrite};
use crate::engine::Job;
use crate::kubernetes::edits::Edit;
use crate::mapping::Mapping;
use crate::mapping::search::Matcher;
use crate::model::{Digest, NodeId, NodeName};
use crate::talos_move::inventory::Inventory;
use crate::talos_move::plan::Finding;
use crate::talos_move::runbook::{ConfigStage, Machine, Provided, Runbook, Step, Task};

#[derive(Clone, Debug)]
pub struct End {
    pub book: Runbook,
    names: BTreeMap<NodeId, NodeName>,
    /// `Original` or `Final`.
    pub stage: ConfigStage,
    /// The runs before and after that one, whose configs the nodes may still have.
    earlier: Vec<Runbook>,
    pub(super) later: Vec<Runbook>,
    /// Each machine's config at that end, with what others have changed since.
    pub(super) configs: BTreeMap<NodeName, MachineConfig>,
    pub(super) conflicts: Vec<Finding>,
    /// The mapping of the move, where that is to get a new destination.
    pub replaced: Option<Mapping>,
}

impl End {
    /// `book` is one of `history`. `load` gives a config that a run has made.
    pub fn of<E>(
        (book, stage): (&Runbook, ConfigStage),
        history: &[&Runbook],
        inventory: &Inventory,
        load: impl Fn(&NodeName, Digest) -> Result<MachineConfig, E>,
    ) -> Result<Self, E> {
        let mut others = history.split(|own| std::ptr::eq(*own, book));
        let mut next = || others.next().into_iter().flatten().copied().cloned().collect();
        let mut end = Self {
            book: book.clone(),
            names: book.machines.iter().map(|(name, own)| (own.id.clone(), name.clone())).collect(),
            stage,
            earlier: next(),
            later: next(),
            configs: BTreeMap::new(),
            conflicts: Vec::new(),
            replaced: None,
        };
        for (node, machine) in &book.machines {
            if let Some(digest) = machine.configs.get(&stage) {
                end.configs.insert(node.clone(), load(node, *digest)?);
            }
        }
        end.keep_changes(inventory, |node, digest| load(node, digest).ok());
        Ok(end)
    }

    /// Makes the beginning of a move fit for another mapping. What a lease gave a node, and the name
    /// that its address did, are known only from the configs that `replaced` has made.
    pub fn replacing(mut self, replaced: Mapping, planned: &Self) -> Self {
        let states = |config: &MachineConfig, address| {
            config.settings().networks().any(|net| net.addr() == address)
        };
        for (name, config) in &mut self.configs {
            let fit = |first: &Machine, last: &Machine, planned: &MachineConfig| {
                let start = match !states(config, first.from) && states(planned, last.to) {
                    true => rewrite(planned, &replaced.reversed())?.config,
                    false => config.clone(),
                };
                match (&start.settings().hostname, &planned.settings().hostname) {
                    (None, Some(hostname)) => start.with_hostname(hostname),
                    _ => Ok::<_, ConfigError>(start),
                }
            };
            let ends = self.book.machines.get(name).zip(planned.book.machines.get(name));
            let Some(((first, last), planned)) = ends.zip(planned.configs.get(name)) else {
                continue;
            };
            match fit(first, last, planned) {
                Ok(start) => *config = start,
                Err(error) => self
                    .conflicts
                    .push(Finding::Unwritable { node: name.clone(), error: error.to_string() }),
            }
        }
        Self { replaced: Some(replaced), ..self }
    }

    /// Oldest first.
    pub fn history(&self) -> impl DoubleEndedIterator<Item = &Runbook> {
        self.earlier.iter().chain([&self.book]).chain(&self.later)
    }

    pub fn is_of_a_move(&self) -> bool {
        self.book.is_a_move()
    }

    /// A machine's addresses at this end, and the one at which it is dialled.
    pub fn addresses_of<'m>(&self, machine: &'m Machine) -> (&'m [IpNet], IpAddr) {
        match self.stage == ConfigStage::Original {
            true => (&machine.before, machine.from),
            false => (&machine.after, machine.to),
        }
    }

    /// The machine in each of the runs that knew it.
    pub(super) fn pasts<'s>(&'s self, name: &'s NodeName) -> impl Iterator<Item = &'s Machine> {
        self.history().filter_map(move |book| book.machines.get(name))
    }

    pub(super) fn machine(&self, id: &NodeId) -> Option<(&NodeName, &Machine)> {
        self.book.machines.get_key_value(self.names.get(id)?)
    }

    /// Whether a run has had the operator change the node's reservation or its platform's settings.
    pub(super) fn has_reassigned(&self, node: &NodeName) -> bool {
        self.history().flat_map(Job::steps).flat_map(Step::tasks).any(|task| match task {
            Task::Reserve { leases } => leases.iter().any(|(own, _)| own == node),
            Task::Provide { machines } => machines.iter().any(|(own, _)| own == node),
            _ => false,
        })
    }

    /// What the platform gives a machine at this end.
    pub(super) fn provided<'m>(&self, machine: &'m Machine) -> Option<&'m Provided> {
        let [before, after] = machine.provided.as_ref()?;
        Some(if self.stage == ConfigStage::Original { before } else { after })
    }

    /// Old address to new, for those that have been replaced at this end.
    pub(in crate::talos_move::plan) fn moved(&self) -> Option<&BTreeMap<IpAddr, IpAddr>> {
        (self.stage == ConfigStage::Final).then_some(&self.book.moved)
    }

    /// Whether a run has moved one of the two addresses to the other.
    pub(super) fn links(&self, one: IpAddr, other: IpAddr) -> bool {
        let moves = |from, to| self.history().any(|book| book.moved.get(&from) == Some(&to));
        moves(one, other) || moves(other, one)
    }

    /// What the objects in Kubernetes are to hold. The last run knows all their values so far.
    pub(in crate::talos_move::plan) fn edits(&self, mapping: &Mapping) -> Vec<Edit> {
        let of = |book: &Runbook| book.kubernetes.as_ref().map(|desired| desired.edits.clone());
        if self.stage != ConfigStage::Original {
            return of(&self.book).unwrap_or_default();
        }
        let (edits, matcher) = (self.history().rev().find_map(of), Matcher::new(mapping));
        let edits = edits.into_iter().flatten();
        edits
            .map(|own| if self.replaced.is_some() { own.redirected(&matcher) } else { own.back() })
            .collect()
    }

    pub fn spare(&self) -> Option<IpAddr> {
        self.book.machines.values().find_map(|machine| machine.spare)
    }

    /// The machines of that run which did not answer.
    pub fn absent<'s>(
        &'s self,
        inventory: &'s Inventory,
    ) -> impl Iterator<Item = (&'s NodeName, &'s Machine)> {
        let present = BTreeSet::from_iter(inventory.nodes.iter().map(|node| &node.id));
        self.book.machines.iter().filter(move |(_, machine)| !present.contains(&machine.id))
    }
}
