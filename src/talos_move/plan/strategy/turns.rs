//! Orders nodes that move onto each other's addresses, so that no two ever hold the same one.
//!
//! Each address has one holder and one heir, so the nodes form chains and rings. A chain moves
//! from its free end. A ring is opened by sending one node to the spare address.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::common;
use crate::config::{ConfigError, MachineConfig, rewrite};
use crate::mapping::Mapping;
use crate::model::NodeName;
use crate::talos_move::inventory::Inventory;
use crate::talos_move::plan::draft::Draft;
use crate::talos_move::plan::{Finding, Target, Uses};
use crate::talos_move::runbook::{ConfigStage, Step};

#[derive(Debug)]
pub struct Turns<'t, 'a> {
    inventory: &'t Inventory,
    all: &'t [Target<'a>],
    spare: Option<IpAddr>,
    /// For each node, the one that has its new address now.
    holders: BTreeMap<&'a NodeName, &'t Target<'a>>,
    /// The nodes that someone waits for.
    awaited: BTreeSet<&'a NodeName>,
    /// Built only if there is a ring.
    uses: OnceCell<Uses<'t>>,
    /// Until the survivor has moved, the cluster endpoint is the old one.
    is_early: bool,
    /// Those that have given up their old address by this point of the plan.
    gone: BTreeSet<&'a NodeName>,
    /// The one at the spare address.
    waiting: Option<&'t Target<'a>>,
}

fn holders<'t, 'a>(all: &'t [Target<'a>]) -> BTreeMap<&'a NodeName, &'t Target<'a>> {
    let given_up = all
        .iter()
        .flat_map(|target| target.retired().into_iter().map(move |address| (address, target)));
    let given_up: BTreeMap<_, _> = given_up.collect();
    let holder = |target: &Target<'a>| {
        target.addresses.iter().find_map(|net| given_up.get(&net.addr())).copied()
    };
    all.iter().filter_map(|target| Some((target.name(), holder(target)?))).collect()
}

pub(super) fn refuse_overlap(all: &[Target<'_>]) -> Result<(), Box<Finding>> {
    let holders = holders(all);
    let Some((heir, holder)) =
        all.iter().find_map(|target| Some((target, holders.get(target.name())?)))
    else {
        return Ok(());
    };
    Err(Finding::Overlap {
        address: heir.node.address,
        target: heir.to(),
        holder: holder.name().clone(),
    }
    .into())
}

impl<'t, 'a> Turns<'t, 'a> {
    pub fn new(inventory: &'t Inventory, all: &'t [Target<'a>], spare: Option<IpAddr>) -> Self {
        let holders = holders(all);
        let awaited = holders.values().map(|holder| holder.name()).collect();
        Self {
            inventory,
            all,
            spare,
            holders,
            awaited,
            uses: OnceCell::new(),
            is_early: true,
            gone: BTreeSet::new(),
            waiting: None,
        }
    }

    pub fn involves(&self, target: &Target<'_>) -> bool {
        self.holders.contains_key(target.name()) || self.awaited.contains(target.name())
    }

    /// Who is still in the way of this node.
    pub fn holder(&self, target: &Target<'_>) -> Option<&'t Target<'a>> {
        self.holders.get(target.name()).copied().filter(|holder| !self.gone.contains(holder.name()))
    }

    /// Frees the survivor's new address. Those in its way cannot join yet, so they only step aside.
    pub fn clear_the_way_for(
        &mut self,
        survivor: &'t Target<'a>,
        draft: &mut Draft,
    ) -> Result<Vec<Step>, Box<Finding>> {
        let (mut steps, mut chain) = self.chain(survivor, draft)?;
        chain.pop();
        steps.extend(chain.into_iter().map(step_aside));
        Ok(steps)
    }

    /// Takes the joiners, and the workers that trade addresses, each after whoever is in its way.
    pub fn in_order(
        &mut self,
        joiners: &[&'t Target<'a>],
        draft: &mut Draft,
    ) -> Result<Vec<Step>, Box<Finding>> {
        self.is_early = false;
        let workers = self
            .all
            .iter()
            .filter(|target| !target.node.is_control_plane() && self.involves(target));
        let nodes: Vec<_> = joiners.iter().copied().chain(workers).collect();
        let (mut steps, mut placed) = (Vec::new(), BTreeSet::new());
        let mut place = |steps: &mut Vec<Step>, target: &'t Target<'a>| {
            if placed.insert(target.name()) {
                let joins = target.node.is_control_plane();
                steps.extend(if joins {
                    Some(Step::Join { node: target.name().clone() })
                } else {
                    common::update(target)
                });
            }
        };
        for target in self.waiting.take().into_iter().chain(nodes) {
            let (opening, chain) = self.chain(target, draft)?;
            steps.extend(opening);
            // The ring is closed at once, which frees the spare address for the next.
            chain.into_iter().chain(self.waiting.take()).for_each(|link| place(&mut steps, link));
        }
        Ok(steps)
    }

    /// The nodes that must move for `last` to, in order and ending with it; before them, for a
    /// ring, the step that opens it.
    fn chain(
        &mut self,
        last: &'t Target<'a>,
        draft: &mut Draft,
    ) -> Result<(Vec<Step>, Vec<&'t Target<'a>>), Box<Finding>> {
        let (mut opening, mut chain, mut tip) = (Vec::new(), vec![last], last);
        while let Some(holder) = self.holder(tip) {
            if chain.iter().any(|link| link.name() == holder.name()) {
                let spare = self.spare_for(tip, &chain)?;
                let config = if self.is_early || tip.node.is_control_plane() {
                    tip.aside(spare)
                } else {
                    moved_but_at(tip, spare)
                };
                draft.provide(tip, ConfigStage::SpareAddress, config)?;
                draft.lend(tip, spare);
                opening.push(step_aside(tip));
                self.waiting = chain.pop();
                break;
            }
            chain.push(holder);
            tip = holder;
        }
        self.gone.extend(chain.iter().chain(&self.waiting).map(|link| link.name()));
        chain.reverse();
        Ok((opening, chain))
    }

    fn spare_for(&self, target: &Target<'_>, ring: &[&Target<'_>]) -> Result<IpAddr, Box<Finding>> {
        let nodes = || ring.iter().map(|link| link.name().clone()).collect();
        let address = self.spare.ok_or_else(|| Finding::NeedsSpare { nodes: nodes() })?;
        let own = target.node.addresses.iter().find(|own| own.net.addr() == target.node.address);
        let fits = own.is_some_and(|own| {
            own.net.contains(&address)
                && ![own.net.network(), own.net.broadcast()].contains(&address)
        });
        let is_taken =
            self.uses.get_or_init(|| Uses::of(self.inventory)).hosts.contains_key(&address)
                || self.inventory.occupied.contains(&address);
        if !fits || is_taken {
            return Err(Finding::BadSpare { address, node: target.name().clone() }.into());
        }
        Ok(address)
    }
}

fn step_aside(target: &Target<'_>) -> Step {
    Step::Boot { node: target.name().clone(), config: ConfigStage::SpareAddress }
}

/// A worker gets its certificate through the cluster endpoint, which by now is the new one.
fn moved_but_at(worker: &Target<'_>, spare: IpAddr) -> Result<MachineConfig, ConfigError> {
    let pair = Mapping::from_addresses([(worker.to(), spare)])
        .map_err(|_| ConfigError::NoSuchAddress(spare))?;
    Ok(rewrite(&worker.stage(ConfigStage::Moved)?, &pair)?.config)
}
