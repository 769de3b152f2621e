//! The single calls that steps ask for.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::kubernetes::Change;
use super::{Edition, Servers};
use crate::cluster::{BootId, MemberId, NodeName};
use crate::config::Temporary;
use crate::job::{self, Weight};
use crate::net::Host;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "do", rename_all = "kebab-case")]
pub enum Action {
    Snapshot {
        node: NodeName,
    },
    /// In force at once, and saved.
    Apply {
        node: NodeName,
        config: Edition,
    },
    /// Saved for the next boot.
    Stage {
        node: NodeName,
        config: Edition,
    },
    /// In force at once; reverts unless confirmed.
    Try {
        node: NodeName,
        config: Edition,
    },
    /// Saves a tried config over a new connection to `via`, which proves that path.
    Confirm {
        node: NodeName,
        config: Edition,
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

impl job::Action for Action {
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
            | Self::Stage { config: Edition::Parked | Edition::MovedParked, .. } => Weight::Grave,
            Self::Kubernetes(change) => change.weight(),
            _ => Weight::Changing,
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Snapshot { node } => write!(f, "downloading a snapshot from {node}"),
            Self::Apply { node, config } => write!(f, "applying the {config} config to {node}"),
            Self::Stage { node, config } => write!(f, "staging the {config} config on {node}"),
            Self::Try { node, config } => write!(f, "trying the {config} config on {node}"),
            Self::Confirm { node, config, via } => {
                write!(f, "confirming the {config} config of {node} through {via}")
            }
            Self::CheckGateway { node, gateway } => write!(f, "having {node} call {gateway}"),
            Self::CheckTime { node, .. } => write!(f, "having {node} ask for the time"),
            Self::CheckResolver { node, server } => {
                write!(f, "having {node} ask {server} for a name")
            }
            Self::TryNetwork { node, .. } => {
                write!(f, "trying the new gateway and DNS servers on {node}")
            }
            Self::RebootToJoin { node } => write!(f, "rebooting {node}"),
            Self::SetAside { node, .. } => write!(f, "setting aside the old etcd data of {node}"),
            Self::Force { node } => {
                write!(f, "making etcd on {node} start as the only member, with its data")
            }
            Self::Undo { node, change } => write!(f, "taking {change} out of the config of {node}"),
            Self::AwaitDisk { node, .. } => {
                write!(f, "letting {node} write its staged config to disk")
            }
            Self::Prove { node, servers } => write!(f, "having {node} use {servers}"),
            Self::Forfeit { node } => write!(f, "moving leadership away from {node}"),
            Self::Leave { node } => write!(f, "having {node} leave etcd"),
            Self::Remove { member, .. } => write!(f, "removing member {member}"),
            Self::Promote { member, .. } => write!(f, "promoting learner {member}"),
            Self::Reboot { node } => write!(f, "rebooting {node}"),
            Self::ShutDown { node } => write!(f, "shutting down {node}"),
            Self::Wipe { node } => write!(f, "wiping the etcd volume of {node}"),
            Self::SetPeers { member, .. } => write!(f, "setting the peer URLs of member {member}"),
            Self::Reach { from, at, .. } => write!(f, "having {from} call {at}"),
            Self::Upload { node } => write!(f, "uploading the snapshot to {node}"),
            Self::Bootstrap { node } => write!(f, "starting etcd from the snapshot on {node}"),
            Self::RestartKubelet { node } => write!(f, "restarting the kubelet on {node}"),
            Self::Verify => f.write_str("verifying"),
            Self::UpdateTalosconfig => f.write_str("updating the talosconfig"),
            Self::Kubernetes(change) => change.fmt(f),
        }
    }
}
