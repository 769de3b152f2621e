//! All that a plan is made from.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{End, EtcdCopy, Strategy, Target, kubernetes};
use crate::mapping::Mapping;
use crate::model::{Consent, NodeName, Verb};
use crate::talos_move::inventory::{Inventory, Node};
use crate::talos_move::runbook::{ConfigStage, Purpose};

#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub inventory: &'a Inventory,
    pub mapping: &'a Mapping,
    /// The text of the mapping's patches, by node.
    pub patches: &'a BTreeMap<String, String>,
    pub options: Options,
    /// `None` for a move that begins, which only a healthy cluster may.
    pub recovery: Option<&'a Recovery>,
}

/// The command, with those of its flags that choose the data.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "kebab-case")]
pub enum Order {
    #[default]
    Apply,
    Resume,
    Rollback,
    Restore {
        snapshot: Option<PathBuf>,
        from_another_cluster: bool,
    },
    Rescue {
        /// The node that the operator says has the real data.
        data_from: Option<NodeName>,
        /// Do not try the old addresses.
        rebuild: bool,
    },
}

/// What is known beyond the inventory, for a cluster that may be in any state.
#[derive(Clone, Debug, Default)]
pub struct Recovery {
    pub order: Order,
    /// Without one, the nodes stay where they are but for the mapping.
    pub end: Option<End>,
    pub consent: Consent,
    /// What the copy of each member's data says.
    pub copies: BTreeMap<NodeName, EtcdCopy>,
    /// For a restore, whoever may hold the old cluster's data.
    pub members: BTreeMap<NodeName, BTreeSet<IpAddr>>,
    /// The addresses that earlier runs knew of machines which do not answer.
    pub former: BTreeMap<NodeName, BTreeSet<IpAddr>>,
    /// The names and addresses of nodes that there should be.
    pub known: BTreeSet<NodeName>,
    /// The addresses that the operator has given with -n.
    pub named: Vec<IpAddr>,
    /// A run has stopped midway, and no state file says where it was going.
    pub is_half_moved: bool,
    /// Of such a cluster, the nodes that a control plane has reached across a router.
    pub routed: BTreeSet<NodeName>,
    /// The pairs that a rescue has added to the mapping.
    pub proposed: BTreeMap<IpAddr, IpAddr>,
    /// A cluster endpoint that no node has, and that workers out of reach may still use.
    pub dead_endpoint: Option<IpAddr>,
    /// This command has waited for those workers already.
    pub has_waited: bool,
    /// What this command has moved while Kubernetes was down.
    pub missed: BTreeMap<IpAddr, IpAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    pub strategy: Strategy,
    /// The operator has named no strategy, so the planner may take a better one. A saved plan has its own.
    #[serde(skip)]
    pub may_choose_strategy: bool,
    /// The machines must be moved by hand.
    pub carry: bool,
    /// How many workers may reboot at once, after the first.
    pub parallel: usize,
    /// How many workers may fail before no further one is begun.
    pub failures: usize,
    /// A free address through which nodes can trade places.
    pub spare: Option<IpAddr>,
    /// Evict a node's pods before a reboot that the rest of the cluster lives through.
    pub drain: bool,
    /// The operator knows that Ceph monitors get new addresses.
    pub move_ceph_monitors: bool,
    /// Go on although Kubernetes does not answer.
    pub without_kubernetes: bool,
    /// Go on although the cluster has the mark of an unfinished run.
    pub take_over: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            strategy: Strategy::default(),
            may_choose_strategy: false,
            carry: false,
            parallel: 1,
            failures: 0,
            spare: None,
            drain: true,
            move_ceph_monitors: false,
            without_kubernetes: false,
            take_over: false,
        }
    }
}

impl Options {
    /// With the strategy that the operator has named, if any.
    pub fn choosing(named: Option<Strategy>) -> Self {
        Self {
            strategy: named.unwrap_or_default(),
            may_choose_strategy: named.is_none(),
            ..Self::default()
        }
    }
}

impl Order {
    /// `None` for a move that begins, and so has no state file to go on with.
    pub fn verb(&self) -> Option<Verb> {
        match self {
            Self::Apply => None,
            Self::Resume => Some(Verb::Resume),
            Self::Rollback => Some(Verb::Rollback),
            Self::Restore { .. } => Some(Verb::Restore),
            Self::Rescue { .. } => Some(Verb::Rescue),
        }
    }

    pub fn data_from(&self) -> Option<&NodeName> {
        if let Self::Rescue { data_from, .. } = self { data_from.as_ref() } else { None }
    }
}

impl Recovery {
    pub fn purpose(&self) -> Purpose {
        match (&self.order, &self.end) {
            (Order::Resume, Some(end)) => end.book.purpose,
            (Order::Apply | Order::Resume, _) => Purpose::Move,
            (Order::Rollback, _) => Purpose::Rollback,
            (Order::Restore { .. }, _) => Purpose::Restore,
            (Order::Rescue { .. }, _) => Purpose::Rescue,
        }
    }

    /// Those of `members` that do not answer.
    pub(super) fn lost<'s>(
        &'s self,
        inventory: &'s Inventory,
    ) -> impl Iterator<Item = (&'s NodeName, &'s BTreeSet<IpAddr>)> {
        self.members
            .iter()
            .filter(|(name, _)| inventory.nodes.iter().all(|node| node.name != **name))
    }
}

impl<'a> Request<'a> {
    pub fn purpose(&self) -> Purpose {
        self.recovery.map_or(Purpose::Move, Recovery::purpose)
    }

    pub(super) fn end(&self) -> Option<&'a End> {
        self.recovery?.end.as_ref()
    }

    pub(super) fn is_going_back(&self) -> bool {
        self.end().is_some_and(|end| end.stage == ConfigStage::Original && end.replaced.is_none())
    }

    /// The control planes have booted on a subnet that the site lacks, and the mapping has the true one.
    pub(super) fn must_wake(&self) -> bool {
        let is_stuck = |node: &Node| node.live.etcd.has_data && !node.live.time_synced;
        self.end().is_some_and(|end| end.replaced.is_some())
            && self.inventory.control_planes().any(is_stuck)
    }

    pub(super) fn has_work(&self, targets: &[Target<'_>]) -> bool {
        targets.iter().any(Target::changes_anything) || kubernetes::lags(self.inventory)
    }

    /// Whether the run that left no state file has taken this node to the new side of the mapping.
    pub(super) fn has_moved(&self, name: &NodeName) -> bool {
        let is_new = |at| self.mapping.origin(at).is_some() && self.mapping.address(at).is_none();
        self.recovery.is_some_and(|own| own.is_half_moved)
            && self.inventory.nodes.iter().any(|node| node.name == *name && is_new(node.address))
    }
}
