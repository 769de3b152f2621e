//! A node, where it goes, and the configs that take it there.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::cluster::{Digest, NodeId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Machine {
    pub id: NodeId,
    /// Where it is dialled before the move.
    pub from: IpAddr,
    /// Where it is dialled afterwards.
    pub to: IpAddr,
    /// It is reached through a control plane.
    pub forwarded: bool,
    /// Where it waits while another node takes its old address and gives up its new one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spare: Option<IpAddr>,
    /// All its addresses when the plan was made.
    pub before: Vec<IpNet>,
    pub after: Vec<IpNet>,
    /// The addresses of its etcd peer URLs afterwards. Empty for a worker.
    pub peers: BTreeSet<IpAddr>,
    /// The volume that holds its etcd data.
    pub etcd_volume: Volume,
    pub configs: BTreeMap<Edition, Digest>,
    /// Configs from before this run that it may still have staged, or revert to.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub inherited: BTreeSet<Digest>,
}

impl Machine {
    pub fn is_control_plane(&self) -> bool {
        !self.peers.is_empty()
    }

    pub fn addresses(&self) -> BTreeSet<IpAddr> {
        [self.from, self.to].into_iter().chain(self.spare).collect()
    }

    /// The addresses that it gives up.
    pub fn retired(&self) -> BTreeSet<IpAddr> {
        let old = self.before.iter().map(IpNet::addr).chain(self.spare);
        old.filter(|address| self.after.iter().all(|net| net.addr() != *address)).collect()
    }

    /// Whether `config` is one of the named editions.
    pub fn is(&self, config: Digest, editions: &[Edition]) -> bool {
        editions.iter().any(|edition| self.configs.get(edition) == Some(&config))
    }

    pub fn knows(&self, config: Digest) -> bool {
        self.configs.values().chain(&self.inherited).any(|known| *known == config)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Volume {
    /// All of `/var`.
    Ephemeral,
    /// From Talos 1.14, etcd may have a volume of its own.
    Etcd,
}

impl Volume {
    pub fn label(self) -> &'static str {
        match self {
            Self::Ephemeral => "EPHEMERAL",
            Self::Etcd => "ETCD",
        }
    }
}

/// The configs that a node may pass through. Often several are the same text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Edition {
    /// What it ran when the plan was made.
    Original,
    /// Its firewall admits the new addresses too, and its hostname is fixed. The editions down to
    /// `Switched` build on this one.
    Opened,
    /// Not of type `init`, which would found a second cluster once its data is gone.
    Demoted,
    /// etcd has no address to advertise, so a reboot neither joins nor founds anything.
    Parked,
    /// etcd and the kubelet are held to their current addresses.
    Pinned,
    /// Pinned, with the new addresses beside the old.
    Bridged,
    /// Bridged, with etcd advertising the new addresses.
    Advertising,
    /// Pinned, with the new pod and service ranges.
    Switched,
    /// Only its own address has changed, to make room for another node. A control plane is parked.
    Aside,
    /// What it boots with on the new network: final, but with the firewall still open.
    Moved,
    /// Moved, and parked.
    MovedParked,
    Final,
}

impl fmt::Display for Edition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Original => "original",
            Self::Opened => "opened",
            Self::Demoted => "demoted",
            Self::Parked => "parked",
            Self::Pinned => "pinned",
            Self::Bridged => "bridged",
            Self::Advertising => "advertising",
            Self::Switched => "switched",
            Self::Aside => "aside",
            Self::Moved => "moved",
            Self::MovedParked => "moved-parked",
            Self::Final => "final",
        })
    }
}
