//! What one node is to become.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::stages::{Widening, without_leases};
use super::{Finding, Request};
use crate::config::{
    self, Change, ConfigError, MachineConfig, MachineType, Misfit, Role, Settings,
};
use crate::model::net::Url;
use crate::model::{Digest, Member, NodeName};
use crate::talos_move::inventory::{Address, Inventory, Node, Origin};

#[derive(Clone, Debug)]
pub struct Target<'a> {
    pub node: &'a Node,
    /// Its current config with what must be pinned before anything moves.
    pub base: MachineConfig,
    /// Likewise, but without the overlay that it may have. What it is sent on its way builds on this.
    pub(super) lasting: MachineConfig,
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
    /// It is as it was before any run, so it can take its new address beside the old.
    pub(super) is_untouched: bool,
    /// It has never run with the addresses that it is going to.
    pub(super) is_unproven: bool,
    /// Addresses on the old network that are not Talos's to move, and that go by themselves.
    pub(super) transient: Vec<IpAddr>,
    pub(super) widening: Widening,
}

/// A change to a config that the mapping's pairs do not spell out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", content = "value", rename_all = "kebab-case")]
pub enum Pin {
    Hostname(String),
    Issuer(Url),
    Endpoint(Url),
    EtcdAddress,
    KubeletAddress,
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
                "the token issuer and audience stay {url}, or every pod's token would become invalid"
            ),
            Self::Endpoint(url) => write!(
                f,
                "the cluster endpoint becomes {url}, since no node has the old one's address"
            ),
            Self::EtcdAddress => {
                f.write_str("etcd is given the node's address, which its subnets did not match")
            }
            Self::KubeletAddress => f.write_str(
                "the kubelet is given the node's address, which its subnets did not match",
            ),
            Self::StaticAddress => {
                f.write_str("the address, gateway, DNS and NTP from DHCP become static")
            }
            Self::ControlPlane => f.write_str(
                "type `init` becomes `controlplane`, or the node could start a second etcd",
            ),
            Self::Patch => f.write_str("the mapping's patch is applied"),
        }
    }
}

impl<'a> Target<'a> {
    /// The targets of all nodes whose config can be rewritten, and findings for the rest. They outlive
    /// the request's mapping.
    pub(super) fn all(
        inventory: &'a Inventory,
        request: &Request<'_>,
    ) -> (Vec<Self>, Vec<Finding>) {
        let nodes = &inventory.nodes;
        let (patches, mut findings) = patches_by_node(request);
        // A patch can take etcd to another address that the node has already.
        let is_patched_away = |node: &Node| {
            let patched =
                patches.get(&node.name).map(|patch| Target::of(node, request, Some(patch), false));
            patched.is_some_and(|patched| {
                patched.is_ok_and(|(target, _)| target.peers() != node.peers)
            })
        };
        let etcd_moves = request.inventory.control_planes().any(|node| {
            node.peers.iter().any(|peer| request.mapping.address(*peer).is_some())
                || is_patched_away(node)
        });
        let sure = nodes.iter().flat_map(sure_to_move).collect::<BTreeSet<_>>();
        let (mut targets, mut misfits) = (Vec::new(), BTreeMap::new());
        let rewrite =
            |node: &'a Node| Self::of(node, request, patches.get(&node.name).copied(), etcd_moves);
        for (node, rewritten) in nodes.iter().zip(nodes.par_iter().map(rewrite).collect::<Vec<_>>())
        {
            match rewritten {
                Ok((mut target, own)) => {
                    misfits.extend(own.into_iter().map(|misfit| (misfit.value, misfit.line)));
                    for change in &mut target.changes {
                        let is_sure = change.host.is_some_and(|host| sure.contains(&host));
                        change.assumed &= change.role == Role::FreeText || !is_sure;
                    }
                    targets.push(target);
                }
                Err(error) => findings.push(Finding::unwritable(node, &error)),
            }
        }
        findings
            .extend(misfits.into_iter().map(|(value, line)| Finding::does_not_fit(value, line)));
        Self::admit_spare(&mut targets, request.options.spare);
        (targets, findings)
    }

    fn of(
        node: &'a Node,
        request: &Request<'_>,
        patch: Option<&str>,
        etcd_moves: bool,
    ) -> Result<(Self, Vec<Misfit>), ConfigError> {
        let mapping = request.mapping;
        let moves = node.addresses.iter().any(|own| mapping.interface(own.net).is_some());
        let pins_a_lease =
            node.addresses.iter().any(|own| own.origin == Origin::Dhcp && mapping.pins(own.net));
        let mut pins = Vec::new();

        let mut base = node.config.without_note();
        if (moves || pins_a_lease) && name_follows_address(node) {
            base = base.with_hostname(&node.hostname.value)?;
            pins.push(Pin::Hostname(node.hostname.value.clone()));
        }
        let mut config = base.clone();
        if pins_a_lease {
            config = without_leases(node, &config, |net| mapping.pins(net))?;
            pins.push(Pin::StaticAddress);
        }
        let rewrite = config::rewrite_patched(&config, mapping, patch)?;
        let mut config = rewrite.config;
        pins.extend(rewrite.pinned_issuer.map(Pin::Issuer));
        pins.extend(patch.filter(|_| config != node.config).map(|_| Pin::Patch));
        if etcd_moves && config.settings().machine_type == Some(MachineType::Init) {
            config = config.as_control_plane()?;
            pins.push(Pin::ControlPlane);
        }

        // An address that reip cannot move is refused. It counts as moved here, so that the other
        // checks speak of the cluster as it would be once that is fixed.
        let mapped = |own: &Address| mapping.interface(own.net).map(|moved| moved.to);
        let moved = |own: &Address| mapped(own).filter(|_| !is_incidental(node, own));
        let configured =
            config.settings().links.iter().flat_map(|link| link.addresses.iter().copied());
        let from_elsewhere = node.addresses.iter().filter(|own| own.origin != Origin::Config);
        let addresses =
            configured.chain(from_elsewhere.map(|own| moved(own).unwrap_or(own.net))).collect();
        let renumbered =
            node.addresses.iter().filter_map(|own| Some((own.net, moved(own)?))).collect();
        let transient = (node.addresses.iter())
            .filter(|own| is_incidental(node, own) && mapping.address(own.net.addr()).is_some())
            .map(|own| own.net.addr())
            .collect();
        let mut target = Self::toward(request.inventory, node, config, addresses, renumbered);
        // A patch may change what only a boot takes up, or cut the node off for a while.
        if pins.contains(&Pin::Patch) {
            target.needs_reboot |= !config::differs_only_in_vips(
                &config::rewrite(&base, mapping)?.config,
                &target.config,
            );
        }
        let (changes, lasting, may_rejoin) = (rewrite.changes, base.clone(), etcd_moves);
        Ok((
            Self { base, lasting, changes, pins, may_rejoin, transient, ..target },
            rewrite.misfits,
        ))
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
        // A connection of etcd or the kubelet may come from any address of the family that they use.
        let mut used = node.peers.iter().chain(&node.kubelet).chain([&node.address]);
        let uses_ipv6 = used.any(IpAddr::is_ipv6);
        let mut lost = node.addresses.iter().filter(|own| !addresses.contains(&own.net));
        let loses_address =
            lost.any(|own| own.net.addr().is_ipv4() || uses_ipv6 || own.origin != Origin::Config);
        let base = node.config.without_note();
        Self {
            node,
            lasting: node.config.base().unwrap_or_else(|| base.clone()),
            base,
            changes: Vec::new(),
            pins: Vec::new(),
            is_member: node.live.etcd.has_data
                && inventory.members().is_none_or(|members| members.iter().any(is_voter)),
            needs_reboot: loses_address || config::needs_reboot(&node.config, &config),
            detour: None,
            may_rejoin: false,
            is_untouched: false,
            is_unproven: false,
            transient: Vec::new(),
            widening: Widening::default(),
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
        let addresses = addresses.filter(|address| !self.transient.contains(address));
        addresses.filter(|address| !ranges().any(|range| range.contains(address))).collect()
    }

    /// What etcd will advertise.
    pub fn peers(&self) -> BTreeSet<IpAddr> {
        advertised(self.after(), &self.candidates())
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
        let is_unbound =
            self.before().etcd_advertised.is_empty() && self.before().etcd_listen.is_empty();
        // The process keeps the flags that it started with, whatever the config says since.
        is_unbound
            && (!self.node.live.etcd.runs()
                || self.node.etcd_listens.iter().any(IpAddr::is_unspecified))
    }

    /// Its cluster endpoint, but at a control plane's own API server.
    pub(super) fn endpoint_at(&self, address: IpAddr) -> Option<Url> {
        format!("https://{}", SocketAddr::new(address, self.after().api_port)).parse().ok()
    }

    /// Whether its etcd will take connections at an address once it has started anew.
    pub(super) fn will_listen_at(&self, address: IpAddr) -> bool {
        let Settings { etcd_listen, etcd_advertised, .. } = self.after();
        let filter = if etcd_listen.is_empty() { etcd_advertised } else { etcd_listen };
        filter.is_empty() || !filter.select(&[address]).is_empty()
    }

    /// Where joiners find its etcd afterwards.
    pub(super) fn etcd_address(&self) -> IpAddr {
        self.peers()
            .first()
            .copied()
            .filter(|_| !self.will_listen_at(self.to()))
            .unwrap_or(self.to())
    }

    pub fn moves(&self) -> bool {
        !self.retired().is_empty()
    }

    pub fn changes_servers(&self) -> bool {
        let (before, after) = (self.before(), self.after());
        before.nameservers != after.nameservers || before.ntp != after.ntp
    }

    pub fn changes_ranges(&self) -> bool {
        let (before, after) = (self.before(), self.after());
        before.pod_subnets != after.pod_subnets || before.service_subnets != after.service_subnets
    }

    pub fn changes_anything(&self) -> bool {
        let wanted = Digest::of(self.config.text());
        self.node.live.running != wanted || self.node.live.is_pending() || self.moves()
    }
}

/// What etcd advertises of these addresses. Without a filter, that is the lowest alone.
pub(super) fn advertised(settings: &Settings, addresses: &[IpAddr]) -> BTreeSet<IpAddr> {
    match &settings.etcd_advertised {
        _ if settings.machine_type == Some(MachineType::Worker) => BTreeSet::new(),
        filter if filter.is_empty() => addresses.iter().take(1).copied().collect(),
        filter => filter.select(addresses).into_iter().collect(),
    }
}

/// An address from SLAAC or kube-vip on which neither reip nor etcd depends.
pub(super) fn is_incidental(node: &Node, own: &Address) -> bool {
    let address = own.net.addr();
    own.origin == Origin::Default && address != node.address && !node.peers.contains(&address)
}

/// A node's addresses, VIPs and gateways, which cannot but move with their subnet.
fn sure_to_move(node: &Node) -> impl Iterator<Item = IpAddr> {
    let links = || node.config.settings().links.iter();
    let configured = links().flat_map(|link| &link.routes).map(|route| route.gateway);
    let gateways = configured.chain(node.other_routes.iter().map(|route| route.gateway));
    let own = node.addresses.iter().map(|own| own.net.addr());
    own.chain(gateways.flatten()).chain(links().flat_map(|link| link.vips.iter().copied()))
}

/// A patch is filed under its node's name or old address, which after the move is the new one.
fn patches_by_node<'a>(request: &Request<'a>) -> (BTreeMap<&'a NodeName, &'a str>, Vec<Finding>) {
    let (mut by_name, mut by_address) = (BTreeMap::new(), BTreeMap::new());
    for node in &request.inventory.nodes {
        by_name.extend([node.name.as_str(), &node.hostname.value].map(|name| (name, &node.name)));
        by_address.extend(node.addresses.iter().map(|own| (own.net.addr(), &node.name)));
    }
    let holder = |address: IpAddr| {
        by_address.get(&address).or_else(|| by_address.get(&request.mapping.address(address)?.to))
    };
    let (mut patches, mut findings) = (BTreeMap::new(), Vec::new());
    for (key, text) in request.patches {
        match by_name.get(key.as_str()).or_else(|| holder(key.parse().ok()?)) {
            None => findings.push(Finding::UnknownPatch { name: key.clone() }),
            // A node that an unfinished run has moved has its patch, which might append again.
            Some(&node) if request.has_moved(node) => {}
            Some(&node) => {
                let earlier = patches.insert(node, text.as_str());
                findings.extend(earlier.map(|_| Finding::TwoPatches { node: node.clone() }));
            }
        }
    }
    (patches, findings)
}

/// Talos's last resort is `talos-` and the address; a name from DHCP goes with the lease.
pub(super) fn name_follows_address(node: &Node) -> bool {
    match node.hostname.origin {
        Origin::Dhcp => true,
        Origin::Default => node
            .addresses
            .iter()
            .any(|own| named_after(own.net.addr()).as_str() == node.short_hostname()),
        Origin::KernelArgument | Origin::Platform | Origin::Config => false,
    }
}

pub(super) fn named_after(address: IpAddr) -> NodeName {
    format!("talos-{}", address.to_string().replace(':', "").replace('.', "-")).as_str().into()
}
