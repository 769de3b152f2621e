//! The single calls that steps ask for.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::{ConfigStage, Servers};
use crate::engine::{self, Weight};
use crate::kubernetes::steps::Change;
use crate::model::net::Host;
use crate::model::{BootId, MemberId, NodeName, Temporary};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "do", rename_all = "kebab-case")]
pub enum Action {
    Snapshot {
        node: NodeName,
    },
    /// In force at once, and saved.
    Apply {
        node: NodeName,
        config: ConfigStage,
    },
    /// Saved for the next boot.
    Stage {
        node: NodeName,
        config: ConfigStage,
    },
    /// In force at once; reverts unless confirmed.
    Try {
        node: NodeName,
        config: ConfigStage,
    },
    /// Saves a tried config over a new connection to `via`, which proves that path.
    Confirm {
        node: NodeName,
        config: ConfigStage,
        via: IpAddr,
    },
    CheckGateway {
        node: NodeName,
        gateway: IpAddr,
    },
    CheckTime {
        node: NodeName,
        servers: Vec<Host>,
    },
    CheckResolver {
        node: NodeName,
        server: IpAddr,
    },
    /// Has the node use the new gateway and DNS servers, or only this DNS server, until it is undone.
    TryNetwork {
        node: NodeName,
        resolver: Option<IpAddr>,
    },
    /// Has the node use the servers of its moved config.
    Prove {
        node: NodeName,
        servers: Servers,
    },
    Forfeit {
        node: NodeName,
    },
    /// Sent only once the node's endpoints are shown to lead to this cluster.
    Leave {
        node: NodeName,
    },
    /// Likewise. A node without data joins by itself as it boots.
    RebootToJoin {
        node: NodeName,
    },
    /// Renames etcd's data on a node whose etcd cannot start in this boot. A look shows whether
    /// that has worked.
    SetAside {
        node: NodeName,
        boot: BootId,
    },
    /// Adds the flag `force-new-cluster` to the config of the next boot.
    Force {
        node: NodeName,
    },
    Undo {
        node: NodeName,
        change: Temporary,
    },
    /// Lets Talos write a staged config to its disk, which it does after it has replied.
    AwaitDisk {
        node: NodeName,
        boot: BootId,
    },
    Remove {
        member: MemberId,
        through: NodeName,
    },
    /// Needs direct access to etcd.
    Promote {
        member: MemberId,
        through: NodeName,
    },
    Reboot {
        node: NodeName,
    },
    ShutDown {
        node: NodeName,
    },
    /// Erases the volume that holds etcd's data, and reboots.
    Wipe {
        node: NodeName,
    },
    /// Needs direct access to etcd.
    SetPeers {
        member: MemberId,
        peers: BTreeSet<IpAddr>,
        through: NodeName,
    },
    Reach {
        from: NodeName,
        node: NodeName,
        at: IpAddr,
    },
    /// Stores the snapshot that is being restored on the node.
    Upload {
        node: NodeName,
    },
    /// Starts etcd from the uploaded snapshot.
    Bootstrap {
        node: NodeName,
    },
    RestartKubelet {
        node: NodeName,
    },
    Verify,
    UpdateTalosconfig,
    Kubernetes(Change),
}

impl Action {
    pub fn in_kubernetes(&self) -> Option<&Change> {
        if let Self::Kubernetes(change) = self { Some(change) } else { None }
    }
}

impl engine::Action for Action {
    fn weight(&self) -> Weight {
        match self {
            Self::Snapshot { .. }
            | Self::CheckGateway { .. }
            | Self::AwaitDisk { .. }
            | Self::CheckTime { .. }
            | Self::CheckResolver { .. }
            | Self::Prove { .. }
            | Self::Reach { .. }
            | Self::Verify => Weight::Reading,
            Self::Remove { .. }
            | Self::Wipe { .. }
            | Self::SetAside { .. }
            | Self::Force { .. }
            | Self::Bootstrap { .. }
            | Self::Stage {
                config: ConfigStage::EtcdStopped | ConfigStage::MovedEtcdStopped,
                ..
            } => Weight::Grave,
            Self::Kubernetes(change) => change.weight(),
            Self::Apply { .. }
            | Self::Stage { .. }
            | Self::Try { .. }
            | Self::Confirm { .. }
            | Self::TryNetwork { .. }
            | Self::Forfeit { .. }
            | Self::Leave { .. }
            | Self::RebootToJoin { .. }
            | Self::Undo { .. }
            | Self::Promote { .. }
            | Self::Reboot { .. }
            | Self::ShutDown { .. }
            | Self::SetPeers { .. }
            | Self::Upload { .. }
            | Self::RestartKubelet { .. }
            | Self::UpdateTalosconfig => Weight::Changing,
        }
    }
}
