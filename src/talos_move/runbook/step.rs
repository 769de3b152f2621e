//! The steps that strategies are written in.

use std::net::IpAddr;

use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::{ConfigStage, Provided};
use crate::kubernetes::steps::KubernetesStep;
use crate::model::{BootId, Host, Id, MemberId, NodeName, Url, list};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "step", rename_all = "kebab-case")]
pub enum Step {
    /// A verified snapshot is on disk.
    Snapshot { node: NodeName },
    /// The config is in force and saved, with no reboot.
    Configure { node: NodeName, config: ConfigStage },
    /// The config is saved for the next boot.
    Stage { node: NodeName, config: ConfigStage },
    /// Likewise, but saved only after the node was reached at `via` with the config in force.
    Try { node: NodeName, config: ConfigStage, via: IpAddr },
    /// Something on the node's link has the gateway's address.
    CheckGateway { node: NodeName, gateway: IpAddr },
    /// Nothing on the node's link has the address.
    CheckFree { node: NodeName, address: IpAddr },
    /// The node has held the address until the workers answered, or for long enough, and has it no more.
    Lend(Loan),
    /// One of the servers told the node the time, and so did each that is new to it.
    CheckTime { node: NodeName, servers: Vec<Host> },
    /// The node got the time over TLS.
    CheckNts { node: NodeName },
    /// The API server answered this computer there, and those nodes found the host.
    CheckEndpoint { endpoint: Url, from: Vec<NodeName> },
    /// The node was reached anew while it had the links of its moved config, and has its own again.
    TryLinks { node: NodeName },
    /// Each of the servers answered the node.
    CheckResolvers { node: NodeName, servers: Vec<IpAddr> },
    /// The node has its moved config, saved only after these servers worked with it in force.
    #[serde(alias = "canary")]
    TryServers { node: NodeName, servers: Vec<Servers> },
    /// etcd lists the node under its new peer URLs.
    Advertise { node: NodeName },
    /// The node is out of etcd, has no data, and cannot come back by rebooting.
    Leave { node: NodeName },
    /// The survivor has booted on its new addresses, as the only member.
    RebootAlone { node: NodeName },
    /// The survivor serves at its new address, as the only member. That takes no reboot while it is
    /// in this boot, in which its etcd listens everywhere.
    MoveAlone { node: NodeName, boot: BootId },
    /// A member has booted with the config while the others kept quorum, and has caught up.
    Restart { node: NodeName, config: ConfigStage },
    /// The node has booted with the config, whatever that meant for etcd.
    Boot { node: NodeName, config: ConfigStage },
    /// The node has been told to reboot with the config. A later step waits for it.
    StartReboot { node: NodeName, config: ConfigStage },
    /// The node is off, and will boot on its new addresses. If it has left etcd, that stays stopped.
    ShutDown { node: NodeName },
    /// The operator has done their part.
    Operator { tasks: Vec<Task> },
    /// It is safe for a node without data to boot.
    Gate,
    /// The node is a voter at its new addresses.
    Join { node: NodeName },
    /// `from` has reached `node` at an address.
    Reach { from: NodeName, node: NodeName, at: IpAddr },
    /// The node is no longer in this boot, and is up with whatever config it had saved.
    Reboot { node: NodeName, boot: BootId },
    /// The node's etcd is stopped, and stays so across a reboot. Its data is where it was.
    Hold { node: NodeName },
    /// The node serves its own data as the only member.
    Force { node: NodeName },
    /// The node has shown that it can set its etcd data aside, or that data may be erased instead.
    ProveSetAside { node: NodeName },
    /// The node's etcd stays stopped, and any etcd data that it had is set aside.
    Empty { node: NodeName },
    /// The node, which was empty, serves the snapshot as the only member.
    Recover { node: NodeName },
    /// Its kubelet has forgotten what it saw in etcd.
    RestartKubelet { node: NodeName },
    /// The member is gone from etcd.
    Evict { member: MemberId },
    /// The learner is a voter.
    Promote { node: NodeName },
    /// etcd lists the member under its real addresses, though Talos did not see to it.
    Register { node: NodeName },
    /// The node answers, and its etcd serves if it has data.
    Await { node: NodeName },
    /// Never done: `reip resume` takes over from here with another runbook.
    PlanTheRest,
    /// etcd and the nodes have been seen to be as the run wants them.
    Verify,
    /// The operator's talosconfig names the new addresses.
    UpdateTalosconfig,
    /// Work on objects, which has goals of its own.
    Kubernetes(KubernetesStep),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Display)]
#[serde(rename_all = "kebab-case")]
pub enum Servers {
    #[display("DNS")]
    Dns,
    #[display("NTP")]
    Ntp,
    #[display("NTS")]
    Nts,
}

/// A control plane that stands in at a dead cluster endpoint, where workers ask for their certificates.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Loan {
    pub node: NodeName,
    pub address: IpAddr,
    pub workers: Vec<NodeName>,
    /// The next hop that a router needs for the address, if that is in no subnet of the node.
    pub route: Option<IpAddr>,
}

/// What a step may do to a node.
#[derive(Default)]
struct Effect<'a> {
    node: Option<&'a NodeName>,
    configs: &'a [ConfigStage],
    moves: bool,
    reboots: bool,
}

impl Step {
    pub fn node(&self) -> Option<&NodeName> {
        self.effect().node
    }

    /// The configs that it may send to its node.
    pub fn configs(&self) -> &[ConfigStage] {
        self.effect().configs
    }

    /// Whether it may give its node a config for the new network.
    pub fn moves_its_node(&self) -> bool {
        self.effect().moves
    }

    /// Whether it costs its node a boot. One that an earlier step has begun counts when it is over.
    pub fn reboots(&self) -> bool {
        self.effect().reboots
    }

    /// What the operator must do in it.
    pub fn tasks(&self) -> &[Task] {
        if let Self::Operator { tasks } = self { tasks } else { &[] }
    }

    fn effect<'a>(&'a self) -> Effect<'a> {
        use ConfigStage::*;
        const OUT_OF_ETCD: &[ConfigStage] = &[NotInit, EtcdStopped, Moved, MovedEtcdStopped];
        let on = |node, configs| Effect { node: Some(node), configs, ..Effect::default() };
        let moving = |node, configs| Effect { moves: true, ..on(node, configs) };
        let booting = |node, configs| Effect { reboots: true, ..moving(node, configs) };
        let sending = |node, config: &'a ConfigStage| Effect {
            moves: *config >= Moved,
            ..on(node, std::slice::from_ref(config))
        };
        match self {
            Self::Configure { node, config }
            | Self::Stage { node, config }
            | Self::StartReboot { node, config }
            | Self::Try { node, config, .. } => sending(node, config),
            Self::Restart { node, config } | Self::Boot { node, config } => {
                Effect { reboots: true, ..sending(node, config) }
            }
            Self::Lend(Loan { node, .. }) => on(node, &[FinalPinned, OldEndpoint]),
            Self::TryLinks { node } => on(node, &[Moved]),
            Self::Advertise { node } => on(node, &[NewPeerUrl]),
            Self::Leave { node } | Self::Hold { node } | Self::Empty { node } => {
                on(node, OUT_OF_ETCD)
            }
            Self::TryServers { node, .. } => moving(node, &[FirewallOpen, Moved]),
            Self::MoveAlone { node, .. } => moving(node, &[NewPeerUrl, Moved]),
            Self::ShutDown { node } => moving(node, &[Moved]),
            Self::RebootAlone { node } | Self::Force { node } => booting(node, &[Moved]),
            Self::Join { node } | Self::Recover { node } => booting(node, OUT_OF_ETCD),
            Self::Reboot { node, .. } => booting(node, &[]),
            Self::Snapshot { node }
            | Self::CheckGateway { node, .. }
            | Self::CheckFree { node, .. }
            | Self::CheckTime { node, .. }
            | Self::CheckNts { node }
            | Self::CheckResolvers { node, .. }
            | Self::Reach { node, .. }
            | Self::ProveSetAside { node }
            | Self::RestartKubelet { node }
            | Self::Promote { node }
            | Self::Register { node }
            | Self::Await { node }
            | Self::Kubernetes(KubernetesStep::TakeUpRanges { node }) => on(node, &[]),
            Self::Operator { .. }
            | Self::CheckEndpoint { .. }
            | Self::Gate
            | Self::PlanTheRest
            | Self::Evict { .. }
            | Self::Verify
            | Self::UpdateTalosconfig
            | Self::Kubernetes(_) => Effect::default(),
        }
    }
}

/// Work that reip cannot do.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Display)]
#[serde(tag = "task", rename_all = "kebab-case")]
pub enum Task {
    /// The machines, in the order in which to power them on.
    #[display(
        "once they are off, move these machines to the new network and power them on in this \
         order, or all at once: {}",
        with_addresses(machines)
    )]
    Carry { machines: Vec<(NodeName, IpAddr)> },
    /// The cluster endpoint is a name or a load balancer.
    #[display(
        "make the cluster endpoint {endpoint} lead to {first} now, and to {} by the end",
        list(all)
    )]
    Repoint { endpoint: Host, first: IpAddr, all: Vec<IpAddr> },
    #[display("change the DHCP reservations of {}", with_addresses(leases))]
    Reserve { leases: Vec<(NodeName, IpAddr)> },
    /// What each machine's platform is to give it from its next boot on.
    #[display(
        "enter these values in each machine's cloud-init or other platform settings, have them take \
         effect at its next boot (Proxmox: Regenerate Image), and reboot nothing: {}",
        list(machines.iter().map(|(node, values)| format!("{node} ({values})")))
    )]
    Provide { machines: Vec<(NodeName, Provided)> },
    /// Each node's old and new address.
    #[display(
        "on your routers, add these BGP neighbours, and remove the old ones once this run is over: {}",
        list(nodes.iter().map(|(node, old, new)| format!("{new} ({node}, now {old})")))
    )]
    AddNeighbours { nodes: Vec<(NodeName, IpAddr, IpAddr)> },
    /// Flux or Argo CD is suspended until then.
    #[display("update the sources of {}", list(owners))]
    UpdateSources { owners: Vec<Id> },
}

impl Task {
    pub fn sentence(tasks: &[Self]) -> String {
        tasks.iter().map(Self::to_string).collect::<Vec<_>>().join("; and ")
    }
}

fn with_addresses(nodes: &[(NodeName, IpAddr)]) -> String {
    list(nodes.iter().map(|(node, to)| format!("{node} ({to})")))
}
