//! The steps that strategies are written in.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::ConfigStage;
use crate::kubernetes::steps::KubernetesStep;
use crate::model::net::Host;
use crate::model::text::list;
use crate::model::{BootId, MemberId, NodeName};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "step", rename_all = "kebab-case")]
pub enum Step {
    /// A verified snapshot is on disk.
    Snapshot {
        node: NodeName,
    },
    /// The config is in force and saved, with no reboot.
    Configure {
        node: NodeName,
        config: ConfigStage,
    },
    /// The config is saved for the next boot.
    Stage {
        node: NodeName,
        config: ConfigStage,
    },
    /// Likewise, but saved only after the node was reached at `via` with the config in force.
    Try {
        node: NodeName,
        config: ConfigStage,
        via: IpAddr,
    },
    /// Something on the node's link has the gateway's address.
    CheckGateway {
        node: NodeName,
        gateway: IpAddr,
    },
    /// One of the servers told the node the time.
    CheckTime {
        node: NodeName,
        servers: Vec<Host>,
    },
    /// Each of the servers answered the node.
    CheckResolvers {
        node: NodeName,
        servers: Vec<IpAddr>,
    },
    /// The node has its moved config, saved only after these servers worked with it in force.
    #[serde(alias = "canary")]
    TryServers {
        node: NodeName,
        servers: Vec<Servers>,
    },
    /// etcd lists the node under its new peer URLs.
    Advertise {
        node: NodeName,
    },
    /// The node is out of etcd, has no data, and cannot come back by rebooting.
    Leave {
        node: NodeName,
    },
    /// The survivor has booted on its new addresses, as the only member.
    RebootAlone {
        node: NodeName,
    },
    /// The survivor serves at its new address, as the only member. That takes no reboot while it is
    /// in this boot, in which its etcd listens everywhere.
    MoveAlone {
        node: NodeName,
        boot: BootId,
    },
    /// A member has booted with the config while the others kept quorum, and has caught up.
    Restart {
        node: NodeName,
        config: ConfigStage,
    },
    /// The node has booted with the config, whatever that meant for etcd.
    Boot {
        node: NodeName,
        config: ConfigStage,
    },
    /// The node is off, and will boot on its new addresses. If it has left etcd, that stays stopped.
    ShutDown {
        node: NodeName,
    },
    /// The operator has done their part.
    Operator {
        tasks: Vec<Task>,
    },
    /// It is safe for a node without data to boot.
    Gate,
    /// The node is a voter at its new addresses.
    Join {
        node: NodeName,
    },
    /// `from` has reached `node` at an address.
    Reach {
        from: NodeName,
        node: NodeName,
        at: IpAddr,
    },
    /// The node is no longer in this boot, and is up with whatever config it had saved.
    Reboot {
        node: NodeName,
        boot: BootId,
    },
    /// The node's etcd is stopped, and stays so across a reboot. Its data is where it was.
    Hold {
        node: NodeName,
    },
    /// The node serves its own data as the only member.
    Force {
        node: NodeName,
    },
    /// The node's etcd stays stopped, and any etcd data that it had is set aside.
    Empty {
        node: NodeName,
    },
    /// The node, which was empty, serves the snapshot as the only member.
    Recover {
        node: NodeName,
    },
    /// Its kubelet has forgotten what it saw in etcd.
    RestartKubelet {
        node: NodeName,
    },
    /// The member is gone from etcd.
    Evict {
        member: MemberId,
    },
    /// The learner is a voter.
    Promote {
        node: NodeName,
    },
    /// etcd lists the member under its real addresses, though Talos did not see to it.
    Register {
        node: NodeName,
    },
    /// The node answers, and its etcd serves if it has data.
    Await {
        node: NodeName,
    },
    /// Never done: `reip resume` takes over from here with another runbook.
    PlanTheRest,
    Verify,
    UpdateTalosconfig,
    Kubernetes(KubernetesStep),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "kebab-case")]
pub enum Servers {
    #[error("DNS")]
    Dns,
    #[error("NTP")]
    Ntp,
}

impl Step {
    pub fn node(&self) -> Option<&NodeName> {
        match self {
            Self::Snapshot { node }
            | Self::Configure { node, .. }
            | Self::Stage { node, .. }
            | Self::Try { node, .. }
            | Self::CheckGateway { node, .. }
            | Self::CheckTime { node, .. }
            | Self::CheckResolvers { node, .. }
            | Self::Hold { node }
            | Self::Force { node }
            | Self::TryServers { node, .. }
            | Self::Advertise { node }
            | Self::Leave { node }
            | Self::RebootAlone { node }
            | Self::MoveAlone { node, .. }
            | Self::Restart { node, .. }
            | Self::Boot { node, .. }
            | Self::ShutDown { node }
            | Self::Join { node }
            | Self::Reach { node, .. }
            | Self::Reboot { node, .. }
            | Self::Empty { node }
            | Self::Recover { node }
            | Self::RestartKubelet { node }
            | Self::Promote { node }
            | Self::Register { node }
            | Self::Await { node }
            | Self::Kubernetes(KubernetesStep::TakeUpRanges { node }) => Some(node),
            Self::Evict { .. } | Self::Kubernetes(_) => None,
            Self::Operator { .. }
            | Self::PlanTheRest
            | Self::Gate
            | Self::Verify
            | Self::UpdateTalosconfig => None,
        }
    }

    /// What the operator must do in it.
    pub fn tasks(&self) -> &[Task] {
        if let Self::Operator { tasks } = self { tasks } else { &[] }
    }

    /// Whether it may give its node a config for the new network.
    pub fn moves_its_node(&self) -> bool {
        match self {
            Self::Configure { config, .. }
            | Self::Stage { config, .. }
            | Self::Try { config, .. }
            | Self::Restart { config, .. }
            | Self::Boot { config, .. } => *config >= ConfigStage::Moved,
            Self::TryServers { .. } | Self::MoveAlone { .. } | Self::ShutDown { .. } => true,
            Self::Snapshot { .. }
            | Self::CheckGateway { .. }
            | Self::CheckTime { .. }
            | Self::CheckResolvers { .. }
            | Self::Advertise { .. }
            | Self::Leave { .. }
            | Self::RebootAlone { .. }
            | Self::Operator { .. }
            | Self::Gate
            | Self::Await { .. }
            | Self::PlanTheRest
            | Self::Join { .. }
            | Self::Reach { .. }
            | Self::Reboot { .. }
            | Self::Hold { .. }
            | Self::Force { .. }
            | Self::Empty { .. }
            | Self::Recover { .. }
            | Self::RestartKubelet { .. }
            | Self::Evict { .. }
            | Self::Promote { .. }
            | Self::Register { .. }
            | Self::Verify
            | Self::UpdateTalosconfig
            | Self::Kubernetes(_) => self.reboots(),
        }
    }

    /// Whether it costs its node a boot. That of a carried machine counts when it is back.
    pub fn reboots(&self) -> bool {
        matches!(
            self,
            Self::RebootAlone { .. }
                | Self::Restart { .. }
                | Self::Boot { .. }
                | Self::Join { .. }
                | Self::Reboot { .. }
                | Self::Recover { .. }
                | Self::Force { .. }
        )
    }
}

/// Work that reip cannot do.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "task", rename_all = "kebab-case")]
pub enum Task {
    /// The machines, in the order in which to power them on.
    Carry {
        machines: Vec<(NodeName, IpAddr)>,
    },
    /// The cluster endpoint is a name or a load balancer.
    Repoint {
        endpoint: Host,
        first: IpAddr,
        all: Vec<IpAddr>,
    },
    Reserve {
        leases: Vec<(NodeName, IpAddr)>,
    },
}

impl Task {
    pub fn sentence(tasks: &[Self]) -> String {
        tasks.iter().map(Self::to_string).collect::<Vec<_>>().join("; and ")
    }
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs = |pairs: &[(NodeName, IpAddr)]| {
            list(pairs.iter().map(|(node, to)| format!("{node} ({to})")))
        };
        match self {
            Self::Carry { machines } => write!(
                f,
                "once they are off, move these machines to the new network and power them on in \
                 this order, or all at once: {}",
                pairs(machines)
            ),
            Self::Repoint { endpoint, first, all } => write!(
                f,
                "make the cluster endpoint {endpoint} lead to {first} now, and to {} by the end",
                list(all)
            ),
            Self::Reserve { leases } => {
                write!(f, "change the DHCP reservations of {}", pairs(leases))
            }
        }
    }
}
