//! The state of nodes at one moment.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::Serialize;

use super::{BootId, Digest, MemberId, NodeName};

pub type View = BTreeMap<NodeName, Sight>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sight {
    Up(Box<Live>),
    /// No answer at any of its addresses, and the last error.
    Silent(String),
    /// Another machine answers at one of its addresses.
    Stranger(IpAddr),
}

impl Sight {
    pub fn live(&self) -> Option<&Live> {
        match self {
            Self::Up(live) => Some(live),
            Self::Silent(_) | Self::Stranger(_) => None,
        }
    }
}

/// A node that answered and proved its identity.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Live {
    pub boot: BootId,
    pub stage: Stage,
    /// The config in force, which may be an unconfirmed try.
    pub running: Digest,
    /// The config of the next boot. From Talos 1.10, a node shows none until one is saved.
    pub saved: Option<Digest>,
    pub addresses: BTreeSet<IpAddr>,
    pub time_synced: bool,
    /// Empty on a worker.
    pub etcd: Etcd,
}

impl Live {
    /// The config that the next boot will use, provided that no try is pending.
    pub fn next_boot(&self) -> Digest {
        self.saved.unwrap_or(self.running)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Booting or running. A node stays "booting" until all its services are healthy.
    Up,
    /// Rebooting, shutting down, resetting or upgrading.
    GoingDown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Etcd {
    pub service: Service,
    /// The service's last message.
    pub note: String,
    /// Whether its database file exists. A node without one joins when it boots.
    pub has_data: bool,
    /// `None` unless this etcd has had quorum since it started.
    pub status: Option<RaftStatus>,
    /// This etcd's own member list. `None` on a learner and without quorum.
    pub members: Option<Vec<Member>>,
}

impl Etcd {
    /// Whether it serves with quorum now. Listing members is a linearizable read, whereas Talos's
    /// health flag can be 20 seconds old.
    pub fn is_serving(&self) -> bool {
        self.members.is_some()
    }

    pub fn is_leader(&self) -> bool {
        self.status.is_some_and(|status| status.leader == status.member)
    }
}

/// What Talos's supervisor says of etcd.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Service {
    /// Waiting for the clock, the network or an address to advertise; or between two crashes.
    #[default]
    Waiting,
    /// Pulling its image, or asking to join.
    Preparing,
    Running,
    Healthy,
    /// Left, or gave up. Only a reboot or a bootstrap starts it again.
    Ended,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RaftStatus {
    pub member: MemberId,
    pub leader: MemberId,
    pub is_learner: bool,
    pub committed: u64,
    pub applied: u64,
    pub db_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Member {
    pub id: MemberId,
    /// `None` until it first starts.
    pub name: Option<NodeName>,
    /// The addresses in its peer URLs.
    pub peers: BTreeSet<IpAddr>,
    /// The addresses in its client URLs, which change only when it starts.
    pub clients: BTreeSet<IpAddr>,
    pub is_learner: bool,
}
