//! What Kubernetes must agree with when the run ends.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::edits::Edit;
use super::facts::{Component, KubeNode, KubeService};
use super::gitops::Syncer;
use super::products::Turn;
use super::workloads::Workloads;
use crate::mapping::{advance, distance};
use crate::model::{Id, NodeName, Url};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DesiredState {
    pub endpoint: Url,
    pub former_endpoints: Vec<Url>,
    /// Kubernetes answered this computer at the endpoint from before the run.
    #[serde(default)]
    pub endpoint_has_answered: bool,
    /// Where each control plane's own API server listens.
    pub port: u16,
    pub pods: Renumbering,
    pub services: Renumbering,
    /// Arguments of flannel that change, old to new.
    pub arguments: BTreeMap<String, String>,
    /// The machines that have a Node.
    pub nodes: BTreeMap<NodeName, Registration>,
    /// Whether a node's pods are evicted before it reboots.
    pub drains: bool,
    /// Whether it has its pods back before the next one does.
    #[serde(default)]
    pub awaits_pods: bool,
    /// The routers know the nodes as their neighbours.
    #[serde(default)]
    pub speaks_bgp: bool,
    /// Those that own what the run changes, each after its parent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub syncers: Vec<Syncer>,
    #[serde(default)]
    pub edits: Vec<Edit>,
    #[serde(default)]
    pub workloads: Workloads,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registration {
    pub name: String,
    /// A Node that was not Ready before is not waited for.
    pub was_ready: bool,
}

/// What the run does with the machines, as far as Kubernetes must follow.
#[derive(Clone, Debug, Default)]
pub struct Addresses {
    pub machines: BTreeMap<NodeName, MachineAddresses>,
    /// The new addresses of nodes and VIPs.
    pub moved: BTreeMap<IpAddr, IpAddr>,
    /// The nodes that a rescue has yet to reach.
    pub unreached: Vec<NodeName>,
}

#[derive(Clone, Debug)]
pub struct MachineAddresses {
    pub is_control_plane: bool,
    /// Where this computer reaches it afterwards.
    pub to: IpAddr,
    pub after: Vec<IpNet>,
    /// Those that it gives up.
    pub retired: BTreeSet<IpAddr>,
}

impl MachineAddresses {
    pub fn will_have(&self, address: IpAddr) -> bool {
        self.after.iter().any(|net| net.addr() == address)
    }
}

impl Addresses {
    pub fn control_planes(&self) -> impl Iterator<Item = (&NodeName, &MachineAddresses)> {
        self.machines.iter().filter(|(_, machine)| machine.is_control_plane)
    }
}

/// The pod ranges or the service ranges: one for each address family.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Renumbering {
    pub wanted: Vec<IpNet>,
    /// Those that are given up. Empty if nothing changes.
    pub former: BTreeSet<IpNet>,
    /// One of them is of an address family that the cluster did not have.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub gains_family: bool,
}

impl DesiredState {
    /// Whether kube-proxy would do better with the endpoint than with this server. KubePrism on the
    /// loopback address follows by itself, and an unknown name is somebody's choice.
    pub fn outdates(&self, server: &Url) -> bool {
        let is_remote = server.host().address().is_some_and(|address| !address.is_loopback());
        *server != self.endpoint && (is_remote || self.former_endpoints.contains(server))
    }

    pub fn edits_of<'a>(&'a self, objects: &'a [Id]) -> impl Iterator<Item = &'a Edit> {
        self.edits.iter().filter(|edit| objects.contains(&edit.object))
    }

    /// Those that reip makes itself.
    pub fn own_edits(&self) -> impl Iterator<Item = &Edit> + Clone {
        self.edits.iter().filter(|edit| edit.turn != Turn::ByHand)
    }

    pub fn is_shared_by(&self, component: &Component) -> bool {
        component.pod_ranges.as_ref().is_none_or(|own| *own == self.pods.wanted)
            && component.service_ranges.as_ref().is_none_or(|own| *own == self.services.wanted)
    }

    /// Its share of the pod range cannot be changed, and stops the controller manager from starting.
    pub fn must_recreate_node(&self, node: &KubeNode) -> bool {
        let is_wanted = |share: &IpNet| self.pods.wanted.iter().any(|range| range.contains(share));
        !node.pod_ranges.iter().all(is_wanted)
    }

    pub fn must_recreate_service(&self, service: &KubeService) -> bool {
        let ranges = &self.services;
        let host = match (service.is_api(), service.is_dns()) {
            (true, _) => Some(KubeService::API_HOST),
            (_, true) => Some(KubeService::DNS_HOST),
            _ => None,
        };
        // Those two have their place in a range, so they move even where it only grows.
        let is_displaced = |address: &IpAddr| {
            host.is_some_and(|host| {
                Renumbering::hosts(&ranges.former, host).contains(address)
                    && !Renumbering::hosts(&ranges.wanted, host).contains(address)
            })
        };
        service.addresses.iter().any(|address| ranges.strands(*address) || is_displaced(address))
    }
}

impl Renumbering {
    pub fn between(before: impl IntoIterator<Item = IpNet>, wanted: &[IpNet]) -> Self {
        let before = BTreeSet::from_iter(before);
        let former = before.iter().filter(|range| !wanted.contains(range)).copied().collect();
        let mut ranges = Self { wanted: wanted.to_vec(), former, gains_family: false };
        ranges.gains_family = ranges.is_family_missing_from(&before);
        ranges
    }

    /// Whether there are some of these, and none of the address family of a wanted range.
    pub fn is_family_missing_from<'a>(&self, own: impl IntoIterator<Item = &'a IpNet>) -> bool {
        let families = BTreeSet::from_iter(own.into_iter().map(|range| range.addr().is_ipv4()));
        let is_missing = |range: &IpNet| !families.contains(&range.addr().is_ipv4());
        !families.is_empty() && self.wanted.iter().any(is_missing)
    }

    pub fn change(&self) -> bool {
        !self.former.is_empty()
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        self.wanted.iter().any(|range| range.contains(&address))
    }

    /// Whether the address is in a range that goes, and in none that comes.
    pub fn strands(&self, address: IpAddr) -> bool {
        self.former.iter().any(|range| range.contains(&address)) && !self.contains(address)
    }

    /// What a former range becomes.
    pub fn heir(&self, range: IpNet) -> Option<IpNet> {
        let is_kin = |wanted: &&IpNet| wanted.addr().is_ipv4() == range.addr().is_ipv4();
        self.former.get(&range).and(self.wanted.iter().find(is_kin).copied())
    }

    /// The address with the same host number in the new range, if that has room for it.
    pub fn successor(&self, address: IpAddr) -> Option<IpAddr> {
        match self.former.iter().find(|range| range.contains(&address)) {
            Some(range) => nth(self.heir(*range)?, distance(range.network(), address)?),
            None => Some(address),
        }
    }

    /// The address with this host number in each range.
    pub fn hosts<'a>(ranges: impl IntoIterator<Item = &'a IpNet>, host: u8) -> Vec<IpAddr> {
        ranges.into_iter().filter_map(|range| nth(*range, host.into())).collect()
    }
}

fn nth(range: IpNet, host: u128) -> Option<IpAddr> {
    advance(range.network(), host).filter(|address| range.contains(address))
}
