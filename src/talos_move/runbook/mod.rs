//! The job of moving Talos nodes: its steps, and the pure logic that decides each.

mod action;
mod fit;
mod goals;
mod health;
mod machine;
mod obstacle;
mod step;
mod wording;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use derive_more::Display;
use serde::{Deserialize, Serialize};

pub use action::Action;
pub use fit::is_outrun;
pub use goals::{Decision, Situation};
pub use health::clusters;
pub use machine::{ConfigStage, Machine, Provided, Volume};
pub use obstacle::Obstacle;
pub use step::{Loan, Servers, Step, Task};

use crate::engine::{Job, Phase};
use crate::kubernetes::desired::{Addresses, DesiredState, MachineAddresses};
use crate::kubernetes::steps::KubernetesStep;
use crate::model::{Member, MemberId, NodeName, Observation, View};

/// A plan as the executor needs it. It holds no secrets: configs appear as digests.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Runbook {
    pub purpose: Purpose,
    /// For a rollback to take too. A state file of format 1 has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub strategy: Option<Strategy>,
    /// The member that never leaves. Its member list is the one that counts.
    pub survivor: NodeName,
    /// What proves that etcd is the same cluster afterwards. Empty where it is rebuilt.
    pub lineage: Lineage,
    pub machines: BTreeMap<NodeName, Machine>,
    /// New addresses of nodes and VIPs, for the talosconfig.
    pub moved: BTreeMap<IpAddr, IpAddr>,
    /// `None` where Kubernetes did not answer, and is left alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kubernetes: Option<DesiredState>,
    /// The nodes that a rescue knew of and could not reach.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unreached: Vec<NodeName>,
    pub phases: Vec<Phase<Step>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "kebab-case")]
#[display(rename_all = "lowercase")]
pub enum Purpose {
    Move,
    Rollback,
    Restore,
    Rescue,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum, Display,
)]
#[serde(rename_all = "kebab-case")]
#[display(rename_all = "kebab-case")]
pub enum Strategy {
    /// Shrink etcd to one member, move it, and grow it again; works on any networks
    #[default]
    ScaleDown,
    /// One member at a time, with quorum throughout; needs routing between old and new
    Rolling,
    /// Register all new addresses, then reboot all members at once; no member leaves
    Together,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lineage {
    /// etcd's cluster ID, which only direct access shows.
    pub cluster: Option<MemberId>,
    /// The survivor's member ID.
    pub survivor: Option<MemberId>,
}

impl Runbook {
    /// Whether it is for a move or a rollback, rather than for a recovery.
    pub fn is_a_move(&self) -> bool {
        matches!(self.purpose, Purpose::Move | Purpose::Rollback)
    }

    /// Whether Kubernetes has answered this computer at the cluster endpoint, as it then must again.
    pub fn endpoint_has_answered(&self) -> bool {
        self.kubernetes.as_ref().is_some_and(|own| own.endpoint_has_answered)
    }

    /// Drops the other steps, and the phases that this leaves empty.
    pub fn retain_steps(&mut self, mut keep: impl FnMut(&mut Step) -> bool) {
        self.phases.retain_mut(|phase| {
            phase.steps.retain_mut(&mut keep);
            !phase.steps.is_empty()
        });
    }

    /// Puts steps before the one at this index, and before all that may run alongside it.
    pub fn insert(&mut self, mut index: usize, title: &str, steps: Vec<Step>) {
        for (position, phase) in self.phases.iter_mut().enumerate().filter(|_| !steps.is_empty()) {
            if index >= phase.steps.len() {
                index -= phase.steps.len();
            } else if index > 0 && phase.at_once == 1 && phase.failures == 0 {
                return drop(phase.steps.splice(index..index, steps));
            } else {
                let own = Phase { title: title.into(), at_once: 1, failures: 0, steps };
                return self.phases.insert(position, own);
            }
        }
    }

    /// Adds steps for the last moment at which etcd is whole, and every node works as before.
    pub fn prepare(&mut self, title: &str, steps: Vec<Step>) {
        let first = self.steps().position(|step| match step {
            Step::Leave { .. }
            | Step::Operator { .. }
            | Step::Kubernetes(
                KubernetesStep::Drain { .. }
                | KubernetesStep::StopWriters
                | KubernetesStep::UpdateNetwork { .. },
            ) => true,
            Step::Stage { .. } => false,
            _ => step.reboots() || step.moves_its_node(),
        });
        self.insert(first.unwrap_or_default(), title, steps);
    }

    /// Tells the steps that reboot one node from start to end, while the API stays up.
    pub fn in_turn(&self) -> impl Fn(&Step) -> bool + use<> {
        let begun = self
            .steps()
            .filter(|own| matches!(own, Step::StartReboot { .. } | Step::ShutDown { .. }));
        let begun = BTreeSet::from_iter(begun.filter_map(Step::node).cloned());
        let members = BTreeSet::from_iter(self.control_planes().map(|(node, _)| node.clone()));
        move |step| match step {
            Step::Restart { .. } | Step::Boot { config: ConfigStage::SpareAddress, .. } => true,
            Step::Boot { node, .. } => !begun.contains(node) && !members.contains(node),
            Step::Join { node } => !begun.contains(node),
            _ => false,
        }
    }

    pub fn moves_ranges(&self) -> bool {
        self.kubernetes.as_ref().is_some_and(|own| own.pods.change() || own.services.change())
    }

    /// A name may have followed an address. A member has no name until it first starts, and is then
    /// known only by its address.
    pub fn owner(&self, member: &Member) -> Option<&NodeName> {
        let find = |is_it: &dyn Fn(&NodeName, &Machine) -> bool| {
            self.control_planes().find(|(node, machine)| is_it(node, machine)).map(|(node, _)| node)
        };
        match &member.name {
            _ if let Some(node) = find(&|_, machine| machine.member == Some(member.id)) => {
                Some(node)
            }
            Some(name) => find(&|node, _| node == name),
            None => find(&|_, machine| !member.peers.is_disjoint(&machine.peers))
                .or_else(|| find(&|_, machine| member.peers.contains(&machine.from))),
        }
    }

    /// Makes another member the survivor, if that is among the lost.
    pub fn pass_over(&mut self, lost: &BTreeSet<NodeName>) {
        let heir =
            self.control_planes().map(|(node, _)| node).find(|node| !lost.contains(node)).cloned();
        if let Some(heir) = heir.filter(|_| lost.contains(&self.survivor)) {
            (self.survivor, self.lineage.survivor) = (heir, None);
        }
    }

    /// Whether the steps cannot go on without the lost nodes. Where no member leaves, any can stand in
    /// for the survivor, once there is a snapshot.
    pub fn must_be_planned_anew(&self, lost: &BTreeSet<NodeName>, has_snapshot: bool) -> bool {
        let needs_it = |step: &Step| {
            matches!(step, Step::Join { .. } | Step::RebootAlone { .. } | Step::Recover { .. })
        };
        lost.contains(&self.survivor) && (!has_snapshot || self.steps().any(needs_it))
    }

    /// The nodes that run a config of the move's end, although no step up to the phase of step
    /// `next` gives them one. Somebody else has then moved them.
    pub fn moved_ahead<'a>(&'a self, next: usize, view: &'a View) -> Vec<&'a NodeName> {
        let mut begun = Vec::new();
        for phase in &self.phases {
            if begun.len() < next {
                begun.extend(&phase.steps);
            }
        }
        let is_ahead = |(node, machine): &(&NodeName, &Machine)| {
            let running = view.get(*node).and_then(Observation::live).map(|live| live.running);
            let mut stages = machine.configs.iter().filter(|(_, own)| Some(**own) == running);
            stages.next().is_some_and(|(first, _)| *first >= ConfigStage::Moved)
                && !begun.iter().any(|step| step.node() == Some(node) && step.moves_its_node())
        };
        self.machines.iter().filter(is_ahead).map(|(node, _)| node).collect()
    }

    /// The step at which the machines are carried, counted from 1.
    pub fn carry_step(&self) -> Option<usize> {
        let is_carry =
            |step: &Step| step.tasks().iter().any(|task| matches!(task, Task::Carry { .. }));
        self.steps().position(is_carry).map(|index| index + 1)
    }

    /// For machines that were carried to a site which lacks the subnet that they were given.
    pub fn how_to_reach(&self) -> Option<String> {
        let machine = self.carry_step().and(self.machines.get(&self.survivor))?;
        let subnet = machine.after.iter().find(|net| net.addr() == machine.to)?.trunc();
        let is_free = |address: &IpAddr| !self.moved.values().any(|used| used == address);
        // The last address is often a router's.
        let (free, length) = (subnet.hosts().rev().skip(1).find(is_free)?, subnet.prefix_len());
        Some(format!(
            "The machines boot with addresses in {subnet}. If the site lacks that subnet, connect this computer to \
             their switch or VLAN and run `sudo ip address add {free}/{length} dev INTERFACE`. Then write the site's \
             true addresses on the right side of the mapping, and run `reip resume MAPPING`."
        ))
    }

    pub fn addresses(&self) -> Addresses {
        let of = |machine: &Machine| MachineAddresses {
            is_control_plane: machine.is_control_plane(),
            to: machine.to,
            after: machine.after.clone(),
            retired: machine.retired(),
        };
        let machines = self.machines.iter().map(|(node, machine)| (node.clone(), of(machine)));
        let (moved, unreached) = (self.moved.clone(), self.unreached.clone());
        Addresses { machines: machines.collect(), moved, unreached }
    }

    pub fn control_planes(&self) -> impl Iterator<Item = (&NodeName, &Machine)> {
        self.machines.iter().filter(|(_, machine)| machine.is_control_plane())
    }
}

impl Job for Runbook {
    const KIND: &str = "talos";

    type Step = Step;
    type Action = Action;
    type Obstacle = Obstacle;

    fn phases(&self) -> &[Phase<Step>] {
        &self.phases
    }

    fn title(&self, step: &Step) -> String {
        self.titles()(step)
    }

    fn waiting(step: &Step, obstacle: &Obstacle) -> String {
        match obstacle {
            Obstacle::Silent { node, .. } | Obstacle::GoingDown { node }
                if step.reboots() && step.node() == Some(node) =>
            {
                format!("{node} is rebooting")
            }
            Obstacle::Silent { node, .. } => format!("waiting for {node} to answer"),
            Obstacle::KubernetesSilent { .. } => "waiting for Kubernetes to answer".into(),
            other => format!("waiting for {other}"),
        }
    }
}
