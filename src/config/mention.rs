//! An address in a config, and what it is there for.

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Mention {
    pub value: Value,
    pub role: Role,
    /// Such as `machine.network.interfaces[0].addresses[0]` or `LinkConfig[eth0].routes[0].gateway`.
    pub place: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(untagged)]
pub enum Value {
    Address(IpAddr),
    /// An address with the prefix length of its network.
    Interface(IpNet),
    Subnet(IpNet),
}

impl Value {
    /// The one host that this names, if it names one.
    pub fn host(self) -> Option<IpAddr> {
        match self {
            Self::Address(address) => Some(address),
            Self::Interface(net) => Some(net.addr()),
            Self::Subnet(net) => (net.prefix_len() == net.max_prefix_len()).then(|| net.addr()),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(f),
            Self::Interface(net) | Self::Subnet(net) => net.fmt(f),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    NodeAddress,
    Gateway,
    Route,
    Vip,
    Endpoint,
    San,
    Resolver,
    TimeServer,
    HostEntry,
    EtcdFilter,
    KubeletFilter,
    KubeSpan,
    Firewall,
    PodRange,
    ServiceRange,
    ClusterDns,
    /// An argument of etcd, the kubelet or another part of Kubernetes.
    Flag,
    Registry,
    DiskUnlock,
    KernelArgument,
    External,
    FreeText,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::NodeAddress => "node address",
            Self::Gateway => "gateway",
            Self::Route => "route",
            Self::Vip => "VIP",
            Self::Endpoint => "cluster endpoint",
            Self::San => "certificate SAN",
            Self::Resolver => "DNS server",
            Self::TimeServer => "NTP server",
            Self::HostEntry => "hosts entry",
            Self::EtcdFilter => "etcd subnet",
            Self::KubeletFilter => "kubelet subnet",
            Self::KubeSpan => "KubeSpan endpoint",
            Self::Firewall => "firewall rule",
            Self::PodRange => "pod range",
            Self::ServiceRange => "service range",
            Self::ClusterDns => "cluster DNS",
            Self::Flag => "extra argument",
            Self::Registry => "registry",
            Self::DiskUnlock => "disk-unlock server",
            Self::KernelArgument => "kernel argument",
            Self::External => "external service",
            Self::FreeText => "free text",
        })
    }
}
