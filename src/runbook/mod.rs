//! The job of moving Talos nodes: its steps, and the pure logic that decides each.

mod action;
mod goals;
pub mod kubernetes;
mod machine;
mod obstacle;
mod step;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

pub use action::Action;
pub use goals::{Decision, Situation};
pub use machine::{Edition, Machine, Volume};
pub use obstacle::Obstacle;
pub use step::{Servers, Step, Task};

use crate::cluster::{MemberId, NodeName, Sight, View};
use crate::job::{Job, Phase};

/// A plan as the executor needs it. It holds no secrets: configs appear as digests.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Runbook {
    pub purpose: Purpose,
    /// The member that never leaves. Its member list is the one that counts.
    pub survivor: NodeName,
    /// What proves that etcd is the same cluster afterwards. Empty where it is rebuilt.
    pub lineage: Lineage,
    pub machines: BTreeMap<NodeName, Machine>,
    /// New addresses of nodes and VIPs, for the talosconfig.
    pub moved: BTreeMap<IpAddr, IpAddr>,
    /// `None` where Kubernetes did not answer, and is left alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kubernetes: Option<kubernetes::Aim>,
    pub phases: Vec<Phase<Step>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Purpose {
    Move,
    Rollback,
    Restore,
    Rescue,
}

impl fmt::Display for Purpose {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Move => "move",
            Self::Rollback => "rollback",
            Self::Restore => "restore",
            Self::Rescue => "rescue",
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lineage {
    /// etcd's cluster ID, which only direct access shows.
    pub cluster: Option<MemberId>,
    /// The survivor's member ID.
    pub survivor: Option<MemberId>,
}

impl Runbook {
    /// Makes another member the survivor, if that is among the lost.
    pub fn pass_over(&mut self, lost: &BTreeSet<NodeName>) {
        let heir =
            self.control_planes().map(|(node, _)| node).find(|node| !lost.contains(node)).cloned();
        if let Some(heir) = heir.filter(|_| lost.contains(&self.survivor)) {
            (self.survivor, self.lineage.survivor) = (heir, None);
        }
    }

    /// Whether some step needs the survivor itself. Where no member leaves, any can stand in for it.
    pub fn depends_on_survivor(&self) -> bool {
        self.steps().any(|step| {
            matches!(step, Step::Join { .. } | Step::RebootAlone { .. } | Step::Recover { .. })
        })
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
            let running = view.get(*node).and_then(Sight::live).map(|live| live.running);
            let mut editions = machine.configs.iter().filter(|(_, own)| Some(**own) == running);
            editions.next().is_some_and(|(first, _)| *first >= Edition::Moved)
                && !begun.iter().any(|step| step.node() == Some(node) && step.moves_its_node())
        };
        self.machines.iter().filter(is_ahead).map(|(node, _)| node).collect()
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
}
