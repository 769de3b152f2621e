//! What one node is to become.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use derive_more::Display;
use ipnet::IpNet;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::stages::Widening;
use super::{Finding, Request, inherited, patches};
use crate::config::{
    self, Change, ConfigError, MachineConfig, MachineType, Misfit, Role, Settings,
};
use crate::model::{Digest, Member, NodeName, Url, Version, Vlan};
use crate::talos_move::inventory::{Address, Inventory, Node, Origin};
use crate::talos_move::runbook::Provided;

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
    /// Its links are not as the pairs alone would make them.
    pub(super) patches_links: bool,
    /// The leases that its patch ends.
    pub(super) ended_leases: Vec<Address>,
    /// What its platform is to give it, where that includes an address.
    pub(super) provided: Option<Provided>,
    /// An earlier run has asked the operator to change its reservation or its platform's settings.
    pub(super) was_reassigned: bool,
}

/// A change to a config that the mapping's pairs do not spell out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(tag = "kind", content = "value", rename_all = "kebab-case")]
pub enum Pin {
    #[display("the hostname is fixed as {_0}, or the node would get a new one")]
    Hostname(String),
    #[display("the token issuer and audience stay {_0}, or every pod's token would become invalid")]
    Issuer(Url),
    #[display("the cluster endpoint becomes {_0}, since no node has the old one's address")]
    Endpoint(Url),
    #[display("etcd is given the node's address, which its subnets did not match")]
    EtcdAddress,
    #[display("the kubelet is given the node's address, which its subnets did not match")]
    KubeletAddress,
    #[display("the address, routes, DNS and NTP from DHCP become static")]
    StaticAddress,
    #[display("the DNS or NTP servers are written into the config, since they came from elsewhere")]
    Servers,
    #[display("type `init` becomes `controlplane`, or the node could start a second etcd")]
    ControlPlane,
    #[display("the mapping's patch is applied")]
    Patch,
}

impl<'a> Target<'a> {
    /// The targets of all nodes whose config can be rewritten, and findings for the rest. They outlive
    /// the request's mapping.
    pub(super) fn all(
        inventory: &'a Inventory,
        request: &Request<'_>,
    ) -> (Vec<Self>, Vec<Finding>) {
        let nodes = &inventory.nodes;
        let (patches, mut findings) = patches::by_node(request);
        let patches = |node: &Node| patches.get(&node.name).map_or(&[][..], Vec::as_slice);
        // A patch can take etcd to another address that the node has already.
        let is_patched_away = |node: &Node| {
            !patches(node).is_empty()
                && Target::of(node, request, patches(node), false)
                    .is_ok_and(|(target, _)| target.peers() != node.peers)
        };
        let etcd_moves = request.inventory.control_planes().any(|node| {
            node.peers.iter().any(|peer| request.mapping.address(*peer).is_some())
                || is_patched_away(node)
        });
        let sure = nodes.iter().flat_map(sure_to_move).collect::<BTreeSet<_>>();
        let (mut targets, mut misfits) = (Vec::new(), BTreeMap::new());
        let rewrite = |node: &'a Node| Self::of(node, request, patches(node), etcd_moves);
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
        patches: &[&str],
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
            config = inherited::without_leases(node, &config, |net| mapping.pins(net))?;
            pins.push(Pin::StaticAddress);
        }
        let stated = inherited::with_servers(node, config.clone(), mapping)?;
        pins.extend((stated != config).then_some(Pin::Servers));
        let stated = inherited::with_vip(node, stated, mapping)?;

        let rewrite = config::rewrite_patched(&stated, mapping, patches.iter().copied())?;
        let mut config = rewrite.config;
        pins.extend(rewrite.pinned_issuer.map(Pin::Issuer));
        let is_patched = !patches.is_empty() && config != node.config;
        pins.extend(is_patched.then_some(Pin::Patch));
        let patches_links =
            is_patched && !config::rewrite(&stated, mapping)?.config.has_the_links_of(&config);
        let ended = inherited::ended_leases(node, [&stated, &config]);
        let has_no_name = config.settings().hostname.is_none();
        if !ended.is_empty() && has_no_name && node.hostname.origin == Origin::Dhcp {
            config = config.with_hostname(&node.hostname.value)?;
            pins.push(Pin::Hostname(node.hostname.value.clone()));
        }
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
        let from_elsewhere = node
            .addresses
            .iter()
            .filter(|own| own.origin != Origin::Config && !ended.contains(own));
        let others = from_elsewhere.map(|own| moved(own).unwrap_or(own.net));
        let mut addresses = Vec::from_iter(configured.chain(others));
        addresses.sort_by_key(IpNet::addr);
        addresses.dedup();
        let renumbered =
            node.addresses.iter().filter_map(|own| Some((own.net, moved(own)?))).collect();
        let transient = (node.addresses.iter())
            .filter(|own| is_incidental(node, own) && mapping.address(own.net.addr()).is_some())
            .map(|own| own.net.addr())
            .collect();
        let target = Self {
            node,
            lasting: base.clone(),
            base,
            changes: rewrite.changes,
            pins,
            renumbered,
            is_member: is_member(request.inventory, node),
            needs_reboot: needs_reboot(node, &config, &addresses),
            detour: None,
            may_rejoin: etcd_moves,
            is_untouched: false,
            is_unproven: false,
            transient,
            widening: Widening::default(),
            patches_links,
            ended_leases: ended.into_iter().cloned().collect(),
            provided: inherited::to_be_provided(node, mapping),
            was_reassigned: false,
            config,
            addresses,
        };
        Ok((target, rewrite.misfits))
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
        self.after().vips()
    }

    pub(super) fn gains_a_vip(&self) -> bool {
        self.vips().any(|vip| self.before().vips().all(|own| own != vip))
    }

    /// False where a patch takes the node to another port, such as a new bond. Its new address then
    /// cannot be added beside the old.
    pub fn can_hold_both(&self) -> bool {
        let links =
            self.before().link_with(self.node.address).zip(self.after().link_with(self.to()));
        links.is_none_or(|(before, after)| before.port() == after.port())
    }

    /// The VLAN of a new address, unless that is the one of the old.
    pub(super) fn new_vlan(&self, old: IpNet, new: IpNet) -> Option<Vlan> {
        let (own, after) = (self.before().link_with(old.addr()), self.after());
        let next = match (own, after.link_with(new.addr())) {
            (_, Some(link)) => link.vlan(),
            // It goes back to a lease, on a port that the config need not mention.
            (Some(own), None) if after.links.iter().all(|link| link.name != own.name) => {
                Vlan::Untagged
            }
            _ => return None,
        };
        (own.map_or(Vlan::Untagged, |link| link.vlan()) != next).then_some(next)
    }

    /// The VLAN that it goes to, if it goes to another.
    pub fn vlan(&self) -> Option<Vlan> {
        self.renumbered.iter().find_map(|(old, new)| self.new_vlan(*old, *new))
    }

    /// From Talos 1.14, a node that is given no time server asks the default one over TLS.
    pub(super) fn uses_nts(&self) -> bool {
        let has_the_default =
            self.after().ntp.is_empty() && self.node.time_servers.origin == Origin::Default;
        self.node.version >= Version::v1(14) && (self.after().nts || has_the_default)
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
        before.nameservers != after.nameservers
            || before.ntp != after.ntp
            || before.nts != after.nts
    }

    pub(super) fn changes_endpoint(&self) -> bool {
        self.before().endpoint != self.after().endpoint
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

pub(super) fn is_member(inventory: &Inventory, node: &Node) -> bool {
    let is_voter = |member: &Member| member.name.as_ref() == Some(&node.name) && !member.is_learner;
    node.live.etcd.has_data && inventory.members().is_none_or(|all| all.iter().any(is_voter))
}

/// Whether it takes a reboot to give the node this config and these addresses.
pub(super) fn needs_reboot(node: &Node, config: &MachineConfig, addresses: &[IpNet]) -> bool {
    // A connection of etcd or the kubelet may come from any address of the family that they use.
    let uses_ipv6 =
        node.peers.iter().chain(&node.kubelet).chain([&node.address]).any(IpAddr::is_ipv6);
    let mut lost = node.addresses.iter().filter(|own| !addresses.contains(&own.net));
    let loses_address =
        lost.any(|own| own.net.addr().is_ipv4() || uses_ipv6 || own.origin != Origin::Config);
    // One that goes to another link is away for a moment.
    let changes_link = node.addresses.iter().any(|own| {
        let [old, new] = [&node.config, config].map(|it| it.settings().link_with(own.net.addr()));
        old.zip(new).is_some_and(|(old, new)| old.name != new.name)
    });
    loses_address || changes_link || config::needs_reboot(&node.config, config)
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
    own.chain(gateways.flatten()).chain(node.config.settings().vips())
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
