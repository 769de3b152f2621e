//! What looks wrong after a rewrite, or cannot be judged, from one config alone.

use std::collections::{BTreeSet, HashSet};
use std::net::IpAddr;

use ipnet::IpNet;

use super::{Filter, Link, MachineConfig, Mention, Misfit, Protocol, Rewrite, Role, Settings};
use crate::mapping::{self, Mapping};

/// The Talos API, trustd, etcd's peers, the API server and the kubelet.
const CLUSTER_PORTS: [u16; 5] = [50000, 50001, 2380, 6443, 10250];

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Doubt {
    #[error("{} at {} stays: the new side of its pair has no room for it", .0.value, .0.place)]
    Misfit(Misfit),
    #[error(
        "the {role} {address} at {place} stays on a network that this node leaves; \
         add `{address}: NEW-ADDRESS`, or `{address}: keep` if it can still be reached"
    )]
    LeftBehind { role: Role, address: IpAddr, place: String },
    #[error(
        "the {0} {1} is on none of this node's networks after the move; map it with its network"
    )]
    OffLink(Role, IpAddr),
    #[error("{0} is the network or broadcast address of its subnet; choose another")]
    NotAHost(IpNet),
    #[error("{0} lies in the pod or service range {1}, where etcd and the kubelet will not use it")]
    InClusterRange(IpAddr, IpNet),
    #[error("no {0} ({1}) matches this node's new address; map the subnet too")]
    MatchesNothing(Role, Filter),
    #[error(
        "the firewall admits {old} on port {port} but will not admit {new}; map the rule's subnet too"
    )]
    Firewall { old: IpAddr, new: IpAddr, port: u16 },
    #[error("this node takes an address from DHCP or its platform, which no config can move")]
    Leased,
    #[error(
        "the config sets no hostname, so Talos may name the node after its address, and a new name is a new Kubernetes node; set the current one"
    )]
    Hostname,
    #[error("kernel arguments take effect at the next install or upgrade, not at a reboot")]
    KernelArguments,
    #[error(
        "the cluster endpoint changes, and every pod's token will be rejected unless the control \
         planes keep the old URL as `service-account-issuer` and `api-audiences`"
    )]
    Issuer,
    #[error(
        "a control plane changes its address; applying such configs by hand can cost etcd its \
         quorum for good, which `reip apply` avoids"
    )]
    Quorum,
}

/// The gateway would be outside the smaller subnet that the node moves to.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the gateway {gateway} would be outside the node's network {network}; add the line \
     `{needs_pair}: NEW-ADDRESS` to the mapping, with an address in {room}"
)]
pub struct LostGateway {
    gateway: IpAddr,
    network: IpNet,
    /// The old address of the gateway, or of the node if it is the node that has no room.
    needs_pair: IpAddr,
    room: mapping::Value,
}

impl Rewrite {
    pub fn lost_gateway(&self, original: &MachineConfig, mapping: &Mapping) -> Option<LostGateway> {
        let (old, new) = (original.settings(), self.config.settings());
        let gateways = |settings: &Settings| BTreeSet::from_iter(settings.gateways());
        // A patch may have replaced the route.
        let (in_use, was_on_link, is_on_link) = (gateways(new), on_link(old), on_link(new));
        gateways(old).into_iter().find_map(|former| {
            let gateway = mapping.after(former);
            if !in_use.contains(&gateway) || is_on_link(gateway) || !was_on_link(former) {
                return None;
            }
            let own = *old.networks().find(|network| network.contains(&former))?;
            let network = mapping.interface(own).map_or(own, |moved| moved.to).trunc();
            let shrinks =
                network.prefix_len() > own.prefix_len() || mapping.does_not_fit(former).is_some();
            let (needs_pair, room) = match mapping.does_not_fit(own.addr()) {
                Some(pair) => (own.addr(), pair.target()),
                None => shrinks.then_some((former, mapping::Value::Subnet(network)))?,
            };
            Some(LostGateway { gateway, network, needs_pair, room })
        })
    }

    pub fn doubts(&self, original: &MachineConfig, mapping: &Mapping) -> Vec<Doubt> {
        let (old, new) = (original.settings(), self.config.settings());
        let moves = hosts(old) != hosts(new);
        let leased =
            original.is_complete() && (hosts(new).is_empty() || new.links.iter().any(|l| l.dhcp));
        let general = [
            (leased, Doubt::Leased),
            ((moves || leased) && is_named_by_address(&self.config), Doubt::Hostname),
            (self.changes.iter().any(|c| c.role == Role::KernelArgument), Doubt::KernelArguments),
            (old.endpoint != new.endpoint && old.machine_type.is_none(), Doubt::Issuer),
            (moves && old.is_control_plane(), Doubt::Quorum),
        ];
        // Problems that the config had before the move are not reported.
        let known: HashSet<_> = faults(old).iter().map(Doubt::to_string).collect();
        (self.misfits.iter().cloned().map(Doubt::Misfit))
            .chain(faults(new).into_iter().filter(|fault| !known.contains(&fault.to_string())))
            .chain(left_behind(old, &self.config, mapping))
            .chain(locked_out(old, new, mapping))
            .chain(general.into_iter().filter_map(|(applies, doubt)| applies.then_some(doubt)))
            .collect()
    }
}

fn hosts(settings: &Settings) -> Vec<IpAddr> {
    settings.networks().map(IpNet::addr).collect()
}

/// Tells whether an address is on one of the node's networks, however many it has.
fn on_link(settings: &Settings) -> impl Fn(IpAddr) -> bool {
    let subnets: HashSet<_> = settings.networks().map(IpNet::trunc).collect();
    let lengths: BTreeSet<_> = subnets.iter().map(IpNet::prefix_len).collect();
    move |address| {
        let mut candidates = lengths.iter().filter_map(|length| IpNet::new(address, *length).ok());
        candidates.any(|candidate| subnets.contains(&candidate.trunc()))
    }
}

fn is_named_by_address(config: &MachineConfig) -> bool {
    config.is_complete()
        && config.settings.hostname.is_none()
        && !config.yaml.v1alpha1().at("machine.features.stableHostname").is_true()
        && config.yaml.root("HostnameConfig").at("auto").text() != Some("stable")
}

fn faults(settings: &Settings) -> Vec<Doubt> {
    let mut faults = Vec::new();
    for &network in settings.networks() {
        let address = network.addr();
        let ends = [network.network(), network.broadcast()];
        if address.is_ipv4() && network.prefix_len() < 31 && ends.contains(&address) {
            faults.push(Doubt::NotAHost(network));
        }
        let ranges = settings.pod_subnets.iter().chain(&settings.service_subnets);
        let ranges = ranges.filter(|range| range.contains(&address));
        faults.extend(ranges.map(|range| Doubt::InClusterRange(address, *range)));
    }
    // Which networks a node with a lease is on is not in its config.
    if hosts(settings).is_empty() || settings.links.iter().any(|link| link.dhcp) {
        return faults;
    }
    let is_on_link = on_link(settings);
    let needed = settings.links.iter().flat_map(must_be_on_link);
    faults.extend(
        needed
            .filter(|(_, address)| !is_on_link(*address))
            .map(|(role, address)| Doubt::OffLink(role, address)),
    );
    let filters = [
        (Role::EtcdFilter, &settings.etcd_advertised),
        (Role::EtcdFilter, &settings.etcd_listen),
        (Role::KubeletFilter, &settings.kubelet_subnets),
    ];
    for (role, filter) in filters {
        if !filter.is_empty() && filter.select(&hosts(settings)).is_empty() {
            faults.push(Doubt::MatchesNothing(role, filter.clone()));
        }
    }
    faults.dedup();
    faults
}

fn must_be_on_link(link: &Link) -> impl Iterator<Item = (Role, IpAddr)> {
    let gateways = link.routes.iter().filter_map(|route| Some((Role::Gateway, route.gateway?)));
    let vips = link.vips.iter().map(|vip| (Role::Vip, *vip));
    gateways.chain(vips)
}

fn left_behind(old: &Settings, new: &MachineConfig, mapping: &Mapping) -> Vec<Doubt> {
    use Role::*;
    let (was_on_link, is_on_link) = (on_link(old), on_link(new.settings()));
    let unreachable = |Mention { value, role, place }| {
        let address = value.host()?;
        let dialled = matches!(
            role,
            Endpoint | Resolver | TimeServer | HostEntry | Registry | DiskUnlock | External
        );
        let left = was_on_link(address) && !is_on_link(address);
        (dialled && left && !mapping.keeps(address)).then_some(Doubt::LeftBehind {
            role,
            address,
            place,
        })
    };
    new.mentions().into_iter().filter_map(unreachable).collect()
}

/// Tests the firewall with the node's own address, since its peers are most likely in its subnet.
fn locked_out(before: &Settings, after: &Settings, mapping: &Mapping) -> Option<Doubt> {
    hosts(before).into_iter().find_map(|old| {
        let new = mapping.address(old)?.to;
        let closes = |port: &u16| {
            before.firewall.allows(old, Protocol::Tcp, *port)
                && !after.firewall.allows(new, Protocol::Tcp, *port)
        };
        CLUSTER_PORTS.into_iter().find(closes).map(|port| Doubt::Firewall { old, new, port })
    })
}
