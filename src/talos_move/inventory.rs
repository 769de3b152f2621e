//! Everything that planning knows about a cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use derive_more::Display;
use ipnet::IpNet;
use serde::Serialize;

use crate::config::{MachineConfig, MachineType, OwnLink};
use crate::kubernetes::facts::{Kubernetes, NoKubernetes};
use crate::mapping::Own;
use crate::model::{Alarm, Cluster, Host, Live, Mark, Member, MemberId, NodeId, NodeName, Version};

#[derive(Clone, Debug)]
pub struct Inventory {
    pub cluster: Cluster,
    /// Control planes first, then by name.
    pub nodes: Vec<Node>,
    /// Nodes that should exist and did not answer.
    pub missing: Vec<Missing>,
    /// Or why they cannot be read.
    pub alarms: Result<Vec<Alarm>, String>,
    /// Whether Talos's discovery contributed. Without it, workers may go unnoticed.
    pub discovery: bool,
    /// Addresses of the mapping at which something other than this cluster answers.
    pub occupied: BTreeSet<IpAddr>,
    /// For each address to which this computer has a route, the address it would send from.
    pub operator: BTreeMap<IpAddr, IpAddr>,
    /// How it reaches the first node.
    pub access: Access,
    /// etcd's own cluster ID, if its port is open to this computer.
    pub etcd_id: Option<MemberId>,
    /// Free space beside the state file.
    pub free_bytes: Option<u64>,
    /// Or why it does not answer.
    pub kubernetes: Result<Kubernetes, NoKubernetes>,
    /// What the latest run of reip has written on the cluster.
    pub mark: Option<Mark>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Access {
    /// This computer's own routes and addresses then say nothing.
    pub is_proxied: bool,
    /// The interface that it sends from.
    pub link: Option<String>,
}

impl Inventory {
    pub fn vips(&self) -> BTreeSet<IpAddr> {
        self.nodes.iter().flat_map(|node| node.config.settings().vips()).collect()
    }

    pub fn control_planes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.is_control_plane())
    }

    pub fn holder(&self, address: IpAddr) -> Option<&Node> {
        self.nodes.iter().find(|node| node.holds(address))
    }

    /// The addresses that are the cluster's own, whatever else shares their subnet.
    pub fn own(&self) -> Own {
        let mut own = Own::default();
        for node in &self.nodes {
            own.add(node.config.own());
            own.machines.extend(node.addresses.iter().map(|address| address.net.addr()));
            own.machines.extend(node.other_routes.iter().filter_map(|route| route.gateway));
        }
        let services = self.kubernetes.iter().flat_map(|kubernetes| &kubernetes.services);
        own.services.extend(services.flat_map(|it| it.balancer.iter().chain(&it.fixed)));
        own
    }

    /// The member list of the first control plane that gave one.
    pub fn members(&self) -> Option<&[Member]> {
        self.nodes.iter().find_map(|node| node.live.etcd.members.as_deref())
    }
}

#[derive(Clone, Debug)]
pub struct Node {
    pub id: NodeId,
    pub name: NodeName,
    /// The name with its domain, and who gave it.
    pub hostname: Sourced<String>,
    pub version: Version,
    /// Where this computer reached it.
    pub address: IpAddr,
    /// It answers only through a control plane.
    pub is_forwarded: bool,
    pub config: MachineConfig,
    pub live: Live,
    /// A config was tried since boot and none was saved, so a try may still be pending.
    pub may_be_trying: bool,
    /// The config of its next boot keeps etcd stopped, as reip does for a while.
    pub will_stop_etcd: bool,
    /// Its own addresses, without VIPs and those of pods.
    pub addresses: Vec<Address>,
    /// Routes that do not come from its config.
    pub other_routes: Vec<Route>,
    pub resolvers: Sourced<Vec<IpAddr>>,
    pub time_servers: Sourced<Vec<Host>>,
    /// The search domains that its leases name.
    pub leased_domains: Vec<String>,
    /// Links on which a DHCPv4 client runs.
    pub leases: Vec<Lease>,
    /// The addresses that Talos wants etcd to advertise.
    pub peers: BTreeSet<IpAddr>,
    /// Where its etcd process listens for peers, whatever the config says now. Empty if none runs.
    pub etcd_listens: BTreeSet<IpAddr>,
    pub is_container: bool,
    /// The addresses that the kubelet registers.
    pub kubelet: Vec<IpAddr>,
    /// Its Kubernetes Node says that it is a Machine of Cluster API.
    pub is_cluster_api: bool,
    pub endpoints: Endpoints,
}

impl Node {
    pub fn is_control_plane(&self) -> bool {
        self.config.settings().machine_type != Some(MachineType::Worker)
    }

    /// Whether a run of reip has left a setting on it that is meant only for a moment.
    pub fn has_temporary_setting(&self) -> bool {
        self.will_stop_etcd || self.live.will_force || self.live.temporary.is_some()
    }

    /// Whether it runs a config that a run of reip has given it for a part of its way.
    pub fn has_overlay(&self) -> bool {
        self.config.base().is_some()
    }

    /// Without the domain. It differs from the name where a rescue has given the node its old one.
    pub fn short_hostname(&self) -> &str {
        self.hostname.value.split('.').next().unwrap_or_default()
    }

    pub fn link_of(&self, own: &Address) -> OwnLink {
        let others = self.leases.iter().map(|lease| &lease.link).filter(|link| **link != own.link);
        OwnLink {
            name: own.link.clone(),
            address: own.net,
            other_dhcp_links: others.cloned().collect(),
        }
    }

    pub fn holds(&self, address: IpAddr) -> bool {
        self.addresses.iter().any(|own| own.net.addr() == address)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub net: IpNet,
    pub link: String,
    /// The source that a config change cannot override, if there are several.
    pub origin: Origin,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    /// `None` for a default route.
    pub destination: Option<IpNet>,
    pub gateway: Option<IpAddr>,
    pub metric: u32,
    pub link: String,
    pub origin: Origin,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lease {
    pub link: String,
    /// The link's, which the lease may have set.
    pub mtu: Option<u32>,
    pub origin: Origin,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sourced<T> {
    pub value: T,
    pub origin: Origin,
}

/// Where a network setting comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Display)]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    /// Talos's default; for an address, something outside Talos such as SLAAC or kube-vip.
    #[default]
    #[display("outside the machine config")]
    Default,
    #[display("the kernel command line")]
    KernelArgument,
    #[display("the platform's metadata")]
    Platform,
    #[display("DHCP")]
    Dhcp,
    #[display("the machine config")]
    Config,
}

/// Where a node looks for etcd and trustd, to leave, to join or to get its certificate.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Endpoints {
    /// The cluster endpoint, as the node resolved it.
    pub configured: BTreeSet<IpAddr>,
    /// What Kubernetes lists behind its own service.
    pub api_servers: BTreeSet<IpAddr>,
    pub discovered: BTreeSet<IpAddr>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Missing {
    /// Its name if etcd or discovery knows one, else the address as given.
    pub name: NodeName,
    pub is_member: bool,
    pub error: String,
}
