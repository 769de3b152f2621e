//! A runbook from the planner, and what its actions mean to the model.

use std::collections::BTreeMap;

use reip::engine::Phase;
use reip::model::NodeName;
use reip::talos_move::plan::Work;
use reip::talos_move::runbook::{Action, ConfigStage, Runbook, Step};

use crate::intern::Ref;
use crate::scenario::Scenario;
use crate::world::{Addresses, Call, Config, World, index_of, member_index, name_of};

pub struct Book {
    pub runbook: Runbook,
    pub configs: BTreeMap<(NodeName, ConfigStage), Ref<Config>>,
    /// The run that this one took over from.
    pub earlier: Option<Ref<Book>>,
    /// For each node, all the addresses at which it is dialled, and the last of them.
    pub dialled: Vec<(Addresses, Addresses)>,
    /// Those of the runbook, with no more steps at once than the scenario interleaves.
    pub phases: Vec<Phase<Step>>,
    pub is_marked: bool,
    can_set_aside: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Order {
    Call(usize, Call),
    Verify,
    /// It changes nothing but reip's own computer.
    Local,
}

impl Book {
    pub fn new(work: Work, earlier: Option<Ref<Self>>, scenario: &Scenario) -> Self {
        let dialled = |node| {
            let machine = work.runbook.machines.get(&name_of(node));
            machine.map_or_else(Default::default, |machine| {
                (Addresses::of(machine.addresses()), Addresses::of([machine.to]))
            })
        };
        let dialled = scenario.nodes().map(dialled).collect();
        let configs = work.configs.into_iter().map(|(key, config)| (key, Config::of(&config)));
        let narrowed = |phase: &Phase<Step>| Phase {
            at_once: phase.at_once.min(scenario.at_once),
            ..phase.clone()
        };
        Self {
            phases: work.runbook.phases.iter().map(narrowed).collect(),
            configs: configs.collect(),
            runbook: work.runbook,
            earlier,
            dialled,
            is_marked: scenario.has_second_operator,
            can_set_aside: scenario.can_set_aside,
        }
    }

    /// Oldest first, and ending with this one.
    pub fn history(&self) -> Vec<&Self> {
        let mut history = self.earlier.as_deref().map(Self::history).unwrap_or_default();
        history.push(self);
        history
    }

    pub fn order(&self, action: &Action) -> Order {
        let of = |node: &NodeName, stage: &ConfigStage| self.configs[&(node.clone(), *stage)];
        let (node, call) = match action {
            Action::Snapshot { node } => (node, Call::Snapshot),
            Action::Apply { node, config } => (node, Call::Apply(of(node, config))),
            Action::Stage { node, config } => (node, Call::Stage(of(node, config))),
            Action::Try { node, config } => (node, Call::Try(of(node, config))),
            Action::Confirm { node, config, via } => {
                (node, Call::Confirm(of(node, config), Addresses::of([*via])))
            }
            Action::CheckGateway { node, .. }
            | Action::CheckFree { node, .. }
            | Action::ProveSetAside { node }
            | Action::AwaitDisk { node, .. }
            | Action::RestartKubelet { node } => (node, Call::Ping),
            Action::Forfeit { node } => (node, Call::Forfeit),
            Action::Leave { node } => (node, Call::Leave),
            Action::Remove { member, through } => (through, Call::Remove(member_index(*member))),
            Action::Promote { member, through } => (through, Call::Promote(member_index(*member))),
            Action::SetAside { node, .. } => (node, Call::SetAside { works: self.can_set_aside }),
            Action::Force { node } => (node, Call::Force),
            Action::Undo { node, .. } => (node, Call::UndoForce),
            Action::Reboot { node } | Action::RebootToJoin { node } => (node, Call::Reboot),
            Action::ApplyToJoin { node } => (node, Call::Apply(of(node, &ConfigStage::Moved))),
            Action::ShutDown { node } => (node, Call::ShutDown),
            Action::Wipe { node } => (node, Call::Wipe),
            Action::Reach { from, node, at } => {
                (from, Call::Reach(index_of(node), Addresses::of([*at])))
            }
            Action::SetPeers { through, .. } => (through, Call::SetPeers),
            Action::Upload { node } => (node, Call::Upload),
            Action::Bootstrap { node } => (node, Call::Bootstrap),
            Action::Verify => return Order::Verify,
            Action::UpdateTalosconfig | Action::CheckEndpoint { .. } => return Order::Local,
            other => panic!("the model does not know {other:?}"),
        };
        Order::Call(index_of(node), call)
    }

    /// A recovery may go on without a worker. It then names it, and does not exit with 0.
    pub fn leaves_out(&self, world: &World, node: usize) -> bool {
        world.machines[node].running.is_worker && self.runbook.unreached.contains(&name_of(node))
    }

    /// The claims about members and configs that the real verification checks.
    pub fn verifies(&self, world: &World, fenced: u8) -> bool {
        world.nodes().filter(|node| !self.leaves_out(world, *node)).all(|node| {
            let (machine, name) = (&world.machines[node], name_of(node));
            if fenced >> node & 1 == 1 {
                return world.member(node).is_none();
            }
            let peers = Addresses::of(self.runbook.machines[&name].peers.iter().copied());
            let last = self.configs[&(name, ConfigStage::Final)];
            let is_listed =
                world.member(node).is_some_and(|own| own.peers == peers && own.clients == peers);
            (machine.running.is_worker || (world.serves(node) && is_listed))
                && world.reached(node).meets(self.dialled[node].0)
                && (machine.running, machine.saved) == (last, last)
        })
    }
}
