//! The configs that a node passes through between its original and its final one.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use ipnet::IpNet;

use super::target::name_follows_address;
use super::{Pin, Target};
use crate::config::{ConfigError, MachineConfig, StaticLink, rewrite};
use crate::kubernetes::desired::Renumbering;
use crate::kubernetes::facts::KubeService;
use crate::mapping::Mapping;
use crate::talos_move::inventory::{Address, Node, Origin, Route};
use crate::talos_move::runbook::ConfigStage;

const USUAL_METRIC: u32 = 1024;
const USUAL_MTU: u32 = 1500;

/// The firewalls of one node for the time of the move.
#[derive(Clone, Debug, Default)]
pub(super) struct Widening {
    /// The spare address, and the addresses of the nodes that may borrow it.
    spare: Option<(IpAddr, Arc<[IpAddr]>)>,
    /// Every strategy asks for these, and each widened rule costs a parse.
    opened: Memo,
    moved: Memo,
}

/// Two configs, and the first with the firewalls of both.
type Memo = OnceLock<([MachineConfig; 2], Result<MachineConfig, ConfigError>)>;

impl Widening {
    fn widen(&self, memo: &Memo, pair: [&MachineConfig; 2]) -> Result<MachineConfig, ConfigError> {
        let compute = || {
            let config = pair[0].with_firewall_of(pair[1])?;
            match &self.spare {
                Some((spare, borrowers)) => config.admitting(*spare, borrowers),
                None => Ok(config),
            }
        };
        let (known, widened) = memo.get_or_init(|| (pair.map(Clone::clone), compute()));
        if known.each_ref() == pair { widened.clone() } else { compute() }
    }
}

impl Target<'_> {
    /// Lets the spare address in wherever a node that may wait at it is let in.
    pub(super) fn admit_spare(targets: &mut [Self], spare: Option<IpAddr>) {
        let Some(spare) = spare else { return };
        let wanted: BTreeSet<_> = targets.iter().map(Self::to).collect();
        let traders = targets.iter().filter(|target| target.to() != target.node.address);
        let borrowers: Arc<[_]> =
            traders.map(|target| target.node.address).filter(|old| wanted.contains(old)).collect();
        for target in targets {
            let spare = Some((spare, Arc::clone(&borrowers)));
            target.widening = Widening { spare, ..Widening::default() };
        }
    }

    pub(super) fn stage(&self, stage: ConfigStage) -> Result<MachineConfig, ConfigError> {
        let old_peers = Vec::from_iter(self.node.peers.iter().copied());
        match stage {
            ConfigStage::Original => Ok(self.node.config.without_note()),
            ConfigStage::FirewallOpen => {
                self.widening.widen(&self.widening.opened, [&self.base, &self.config])
            }
            ConfigStage::NotInit => self.stage(ConfigStage::FirewallOpen)?.as_control_plane(),
            ConfigStage::EtcdStopped => self.stage(ConfigStage::FirewallOpen)?.with_etcd_stopped(),
            ConfigStage::Pinned => {
                let mut config = self.stage(ConfigStage::FirewallOpen)?;
                if !old_peers.is_empty() {
                    config = config.with_etcd_advertising(&old_peers, &[])?;
                }
                if !self.node.kubelet.is_empty() && self.before().kubelet_node_ips.is_empty() {
                    config = config.with_kubelet_addresses(&self.node.kubelet)?;
                }
                Ok(config)
            }
            ConfigStage::BothAddresses => {
                let is_ours = |own: &&Address| matches!(own.origin, Origin::Config | Origin::Dhcp);
                let moving = || {
                    self.renumbered.iter().filter(|(old, new)| {
                        let mut own = self.node.addresses.iter().filter(is_ours);
                        old != new && own.any(|own| own.net == *old)
                    })
                };
                let is_moving = |net: IpNet| moving().any(|(old, _)| *old == net);
                let pinned =
                    without_leases(self.node, &self.stage(ConfigStage::Pinned)?, is_moving)?;
                moving().try_fold(pinned, |config, (old, new)| {
                    config.with_address_beside(old.addr(), *new)
                })
            }
            ConfigStage::NewPeerUrl => {
                let new_peers = Vec::from_iter(self.peers());
                let both = Vec::from_iter(self.peers().union(&self.node.peers).copied());
                self.stage(ConfigStage::BothAddresses)?.with_etcd_advertising(&new_peers, &both)
            }
            ConfigStage::NewRanges => {
                // Pods go on dialling the API's old address until they restart.
                let old = &self.before().service_subnets;
                let is_kept = !self.node.is_control_plane() || *old == self.after().service_subnets;
                let sans = Renumbering::hosts(old, KubeService::API_HOST);
                // Pinned, since Talos would no longer hide the old range's addresses from etcd.
                let config = self.stage(ConfigStage::Pinned)?.with_ranges_of(&self.config)?;
                let config = if is_kept { config } else { config.with_api_server_sans(&sans)? };
                // Only a config that differs shows that the reboot into the next is still to come.
                config.with_comment("reip is moving the pod or service range")
            }
            ConfigStage::SpareAddress => self.aside(self.to()),
            ConfigStage::Moved => {
                let config =
                    self.widening.widen(&self.widening.moved, [&self.config, &self.base])?;
                // Whoever may boot without data must not be `init`; the final config may be again.
                let config = if self.may_rejoin { config.as_control_plane()? } else { config };
                self.detour
                    .as_ref()
                    .map_or(Ok(config.clone()), |endpoint| config.moved_to_endpoint(endpoint))
            }
            ConfigStage::MovedEtcdStopped => self.stage(ConfigStage::Moved)?.with_etcd_stopped(),
            ConfigStage::FinalPinned | ConfigStage::OldEndpoint => {
                let mut config =
                    self.config.with_etcd_advertising(&Vec::from_iter(self.peers()), &[]);
                if !self.node.kubelet.is_empty() && self.after().kubelet_node_ips.is_empty() {
                    let own = self.node.kubelet.iter().map(|own| self.successor(*own));
                    config = config?.with_kubelet_addresses(&Vec::from_iter(own));
                }
                config
            }
            ConfigStage::Final => Ok(self.config.clone()),
        }
    }

    /// A config of that stage, with the note by which any later reip gets the base back.
    pub(super) fn noted(
        &self,
        stage: ConfigStage,
        config: &MachineConfig,
    ) -> Result<MachineConfig, ConfigError> {
        use ConfigStage::*;
        let base = match stage {
            Original => return Ok(self.node.config.clone()),
            Moved | MovedEtcdStopped | FinalPinned | OldEndpoint | Final => self.config.clone(),
            // What came with the lease could not be read again.
            BothAddresses | NewPeerUrl | SpareAddress
                if self.pins.contains(&Pin::StaticAddress) =>
            {
                without_leases(self.node, &self.lasting, |net| {
                    !self.addresses.contains(&net) || self.after().networks().any(|own| *own == net)
                })?
            }
            _ => self.lasting.clone(),
        };
        config.as_overlay_of(&base, stage.label())
    }

    /// The node as it is, but at another address. It keeps the old cluster endpoint, so a worker
    /// still gets its certificate.
    pub(super) fn aside(&self, address: IpAddr) -> Result<MachineConfig, ConfigError> {
        let is_own = |net: IpNet| net.addr() == self.node.address;
        let config = without_leases(self.node, &self.stage(ConfigStage::FirewallOpen)?, is_own)?;
        let pair = Mapping::from_addresses([(self.node.address, address)])
            .map_err(|_| ConfigError::NoSuchAddress(address))?;
        // A rule for its old address must stay, for the node that takes it over.
        let config = rewrite(&config, &pair)?.config.with_firewall_of(&config)?;
        if self.node.is_control_plane() { config.with_etcd_stopped() } else { Ok(config) }
    }

    /// A member whose etcd addresses stay.
    pub(super) fn is_member_in_place(&self) -> bool {
        self.is_member && self.peers() == self.node.peers
    }
}

/// The node's config, but with nothing that depends on a lease for the address at which it answers.
pub fn with_static_address(node: &Node) -> Result<MachineConfig, ConfigError> {
    let config = without_leases(node, &node.config, |net| net.addr() == node.address)?;
    if name_follows_address(node) { config.with_hostname(&node.hostname.value) } else { Ok(config) }
}

/// One whose gateway is off the link would take a route of its own, and is left out.
fn default_route<'n>(node: &'n Node, own: &Address) -> Option<&'n Route> {
    node.other_routes.iter().find(|route| {
        route.destination.is_none()
            && route.link == own.link
            && route.gateway.is_some_and(|gateway| own.net.contains(&gateway))
    })
}

/// Turns the chosen leases into static settings with the same values, along with all else that
/// came with them.
pub(super) fn without_leases(
    node: &Node,
    config: &MachineConfig,
    is_chosen: impl Fn(IpNet) -> bool,
) -> Result<MachineConfig, ConfigError> {
    let leased =
        node.addresses.iter().filter(|own| own.origin == Origin::Dhcp && is_chosen(own.net));
    let leased: Vec<_> = leased.collect();
    let mut config = config.clone();
    for own in &leased {
        let route = default_route(node, own);
        let lease = node.leases.iter().find(|lease| lease.link == own.link);
        let others =
            node.leases.iter().filter(|lease| leased.iter().all(|own| own.link != lease.link));
        config = config.with_static_link(&StaticLink {
            link: own.link.clone(),
            address: own.net,
            gateway: route.and_then(|route| route.gateway),
            metric: route
                .map(|route| route.metric)
                .filter(|metric| ![0, USUAL_METRIC].contains(metric)),
            mtu: lease.and_then(|lease| lease.mtu).filter(|mtu| *mtu != USUAL_MTU),
            other_dhcp_links: others.map(|lease| lease.link.clone()).collect(),
        })?;
    }
    if !leased.is_empty() && node.resolvers.origin == Origin::Dhcp {
        config = config.with_nameservers(&node.resolvers.value)?;
    }
    if !leased.is_empty() && node.time_servers.origin == Origin::Dhcp {
        config = config.with_ntp(&node.time_servers.value)?;
    }
    Ok(config)
}
