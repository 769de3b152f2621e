//! What one node is to become.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::Serialize;

use super::editions::without_leases;
use super::{Finding, Request};
use crate::cluster::{Digest, Inventory, Member, Node, NodeName, Origin};
use crate::config::{self, Change, ConfigError, Filter, MachineConfig, MachineType, Settings};
use crate::mapping::Dhcp;
use crate::net::Url;

#[derive(Clone, Debug)]
pub struct Target<'a> {
    pub node: &'a Node,
    /// Its current config with what must be pinned before anything moves.
    pub base: MachineConfig,
    /// Its final config.
    pub config: MachineConfig,
    pub changes: Vec<Change>,
    pub pins: Vec<Pin>,
    /// Those of its addresses that change, if only in prefix length.
    pub renumbered: Vec<(IpNet, IpNet)>,
    /// All its addresses afterwards, in the order in which Talos chooses among them.
    pub addresses: Vec<IpNet>,
    /// A voter in the cluster that counts. Data alone does not make one.
    pub(super) is_member: bool,
    /// An address never goes away under a running etcd or kubelet, only across a reboot: their
    /// open connections would hang for minutes.
    pub(super) needs_reboot: bool,
    /// A cluster endpoint through which to join, where the final one does not lead to etcd yet.
    pub(super) detour: Option<Url>,
    /// Members will leave etcd, and this node may be one of them.
    pub(super) may_rejoin: bool,
}

/// A change to a config that the mapping's pairs do not spell out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", content = "value", rename_all = "kebab-case")]
pub enum Pin {
    Hostname(String),
    Issuer(Url),
    Endpoint(Url),
    EtcdAddress,
    StaticAddress,
    ControlPlane,
    Patch,
}

impl fmt::Display for Pin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hostname(name) => {
                write!(f, "the hostname is fixed as {name}, or the node would get a new one")
            }
            Self::Issuer(url) => write!(
                f,
                "the token issuer and audience stay {url}, or every pod's token would die"
            ),
            Self::Endpoint(url) => write!(
                f,
                "the cluster endpoint becomes {url}, since no node has the old one's address"
            ),
            Self::EtcdAddress => {
                f.write_str("etcd is given the node's address, which its subnets did not match")
            }
            Self::StaticAddress => {
                f.write_str("the address, gateway, DNS and NTP from DHCP become static")
            }
            Self::ControlPlane => f.write_str(
                "type `init` becomes `controlplane`, or the node could found a second etcd",
            ),
            Self::Patch => f.write_str("the mapping's patch is applied"),
        }
    }
}

impl<'a> Target<'a> {
    /// The targets of all nodes whose config can be rewritten, and a finding for each of the rest.
    pub(super) fn all(request: &Request<'a>) -> (Vec<Self>, Vec<Finding>) {
        let nodes = &request.inventory.nodes;
        let etcd_moves = nodes
            .iter()
            .flat_map(|node| &node.peers)
            .any(|peer| request.mapping.address(*peer).is_some());
        let (mut targets, mut findings) = (Vec::new(), Vec::new());
        for node in nodes {
            match Self::of(node, request, etcd_moves) {
                Ok(target) => targets.push(target),
                Err(error) => findings.push(Finding::unwritable(node, &error)),
            }
        }
        (targets, findings)
    }

    fn of(node: &'a Node, request: &Request<'_>, etcd_moves: bool) -> Result<Self, ConfigError> {
        let mapping = request.mapping;
        let moves = |origin: Option<Origin>| {
            let mut addresses = node
                .addresses
                .iter()
                .filter(|own| origin.is_none_or(|origin| own.origin == origin));
            addresses.any(|own| mapping.interface(own.net).is_some())
        };
        let mut pins = Vec::new();

        let mut base = node.config.clone();
        if moves(None) && name_follows_address(node) {
            base = base.with_hostname(&node.hostname.value)?;
            pins.push(Pin::Hostname(node.hostname.value.clone()));
        }
        let mut config = base.clone();
        if moves(Some(Origin::Dhcp)) && mapping.dhcp() == Dhcp::Pin {
            config = without_leases(node, &config, |net| mapping.interface(net).is_some())?;
            pins.push(Pin::StaticAddress);
        }
        let patch = request.patches.iter().find(|(key, _)| node.is_called(key));
        let rewrite =
            config::rewrite_patched(&config, mapping, patch.map(|(_, text)| text.as_str()))?;
        let mut config = rewrite.config;
        pins.extend(rewrite.pinned_issuer.map(Pin::Issuer));
        pins.extend(patch.map(|_| Pin::Patch));
        if etcd_moves && config.settings().machine_type == Some(MachineType::Init) {
            config = config.as_control_plane()?;
            pins.push(Pin::ControlPlane);
        }

        let moved = |net: IpNet| mapping.interface(net).map(|moved| moved.to);
        let configured =
            config.settings().links.iter().flat_map(|link| link.addresses.iter().copied());
        let from_elsewhere = node.addresses.iter().filter_map(|own| match own.origin {
            Origin::Config => None,
            Origin::Dhcp => Some(moved(own.net).unwrap_or(own.net)),
            _ => Some(own.net),
        });
        let addresses = configured.chain(from_elsewhere).collect();
        let renumbered =
            node.addresses.iter().filter_map(|own| Some((own.net, moved(own.net)?))).collect();
        let mut target = Self::toward(request.inventory, node, config, addresses, renumbered);
        target.needs_reboot |= pins.contains(&Pin::Patch);
        Ok(Self { base, changes: rewrite.changes, pins, may_rejoin: etcd_moves, ..target })
    }

    /// The node with exactly this config and these addresses.
    pub(super) fn toward(
        inventory: &Inventory,
        node: &'a Node,
        config: MachineConfig,
        mut addresses: Vec<IpNet>,
        renumbered: Vec<(IpNet, IpNet)>,
    ) -> Self {
        addresses.sort_by_key(IpNet::addr);
        addresses.dedup();
        let is_voter =
            |member: &Member| member.name.as_ref() == Some(&node.name) && !member.is_learner;
        let loses_address = node.addresses.iter().any(|own| !addresses.contains(&own.net));
        Self {
            node,
            base: node.config.clone(),
            changes: Vec::new(),
            pins: Vec::new(),
            is_member: node.live.etcd.has_data
                && inventory.members().is_none_or(|members| members.iter().any(is_voter)),
            needs_reboot: loses_address || config::needs_reboot(&node.config, &config),
            detour: None,
            may_rejoin: false,
            config,
            renumbered,
            addresses,
        }
    }

    pub fn name(&self) -> &'a NodeName {
        &self.node.name
    }

    pub fn before(&self) -> &'a Settings {
        self.node.config.settings()
    }

    pub fn after(&self) -> &Settings {
        self.config.settings()
    }

    /// What one of the node's addresses becomes.
    pub fn successor(&self, address: IpAddr) -> IpAddr {
        self.renumbered
            .iter()
            .find(|(old, _)| old.addr() == address)
            .map_or(address, |(_, new)| new.addr())
    }

    /// Where the operator reaches it afterwards.
    pub fn to(&self) -> IpAddr {
        self.successor(self.node.address)
    }

    pub fn will_hold(&self, address: IpAddr) -> bool {
        self.addresses.iter().any(|net| net.addr() == address)
    }

    pub fn retired(&self) -> BTreeSet<IpAddr> {
        let own = self.node.addresses.iter().map(|own| own.net.addr());
        own.filter(|address| !self.will_hold(*address)).collect()
    }

    /// The addresses that etcd and the kubelet may use: Talos hides those in the cluster's ranges.
    pub fn candidates(&self) -> Vec<IpAddr> {
        let ranges = || self.after().pod_subnets.iter().chain(&self.after().service_subnets);
        let addresses = self.addresses.iter().map(IpNet::addr);
        addresses.filter(|address| !ranges().any(|range| range.contains(address))).collect()
    }

    /// What etcd will advertise. Without a filter, that is the lowest address alone.
    pub fn peers(&self) -> BTreeSet<IpAddr> {
        let filter: &Filter = &self.after().etcd_advertised;
        match self.node.is_control_plane() {
            false => BTreeSet::new(),
            true if filter.is_empty() => self.candidates().into_iter().take(1).collect(),
            true => filter.select(&self.candidates()).into_iter().collect(),
        }
    }

    pub fn vips(&self) -> impl Iterator<Item = IpAddr> {
        self.after().links.iter().flat_map(|link| link.vips.iter().copied())
    }

    /// False where a patch takes the node to another link, such as a new VLAN. Its new address
    /// then cannot be tried beside the old.
    pub fn stays_on_its_link(&self) -> bool {
        let link = |settings: &Settings, address: IpAddr| {
            let mut links = settings.links.iter();
            links
                .find(|link| link.addresses.iter().any(|net| net.addr() == address))
                .map(|link| link.name.clone())
        };
        match (link(self.before(), self.node.address), link(self.after(), self.to())) {
            (Some(before), Some(after)) => before == after,
            _ => true,
        }
    }

    /// Whether its etcd, as it runs now, listens on addresses that are added later.
    pub fn listens_everywhere(&self) -> bool {
        self.before().etcd_advertised.is_empty() && self.before().etcd_listen.is_empty()
    }

    pub fn moves(&self) -> bool {
        !self.retired().is_empty()
    }

    pub fn changes_anything(&self) -> bool {
        let wanted = Digest::of(self.config.text());
        self.node.live.running != wanted || self.node.live.next_boot() != wanted || self.moves()
    }
}

/// Talos's last resort is `talos-` and the address; a name from DHCP goes with the lease.
fn name_follows_address(node: &Node) -> bool {
    let derived = |address: IpAddr| {
        format!("talos-{}", address.to_string().replace(':', "").replace('.', "-"))
    };
    match node.hostname.origin {
        Origin::Dhcp => true,
        Origin::Default => {
            node.addresses.iter().any(|own| derived(own.net.addr()) == node.name.as_str())
        }
        _ => false,
    }
}
