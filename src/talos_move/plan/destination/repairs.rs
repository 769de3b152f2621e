//! What a recovery changes beyond the mapping: that which a change of address, or the loss of a
//! node, has broken.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;

use super::is_present;
use crate::config::ConfigError;
use crate::mapping::Mapping;
use crate::model::NodeName;
use crate::talos_move::inventory::{Inventory, Node, Origin};
use crate::talos_move::plan::diagnosis::{Diagnosis, actual_peers, lacks_kubelet_address};
use crate::talos_move::plan::survivor::first_to_restore;
use crate::talos_move::plan::{EtcdCopy, Finding, Pin, Request, Target, Uses};
use crate::talos_move::runbook::Purpose;

/// A pair that the nodes suggest. It holds only if nothing answers at `vacant`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Proposal {
    pub pair: (IpAddr, IpAddr),
    pub vacant: IpAddr,
}

/// For what the member list does not explain: a VIP that its link has left behind, and an endpoint whose
/// control plane is listed at its new address already. `named` are the addresses of the talosconfig.
pub fn proposals(
    inventory: &Inventory,
    copies: &BTreeMap<NodeName, EtcdCopy>,
    mapping: &Mapping,
    named: &BTreeSet<IpAddr>,
) -> BTreeSet<Proposal> {
    let members = || copies.values().flat_map(|copy| &copy.members);
    let is_listed = |address: IpAddr| members().any(|member| member.peers.contains(&address));
    let (uses, mut found) = (Uses::of(inventory), BTreeSet::new());
    let unnamed = inventory.control_planes().filter(|node| !named.contains(&node.address)).count();
    for node in inventory.control_planes() {
        let Some(own) = node.addresses.iter().find(|own| own.net.addr() == node.address) else {
            continue;
        };
        let (is_leased, settings) = (own.origin == Origin::Dhcp, node.config.settings());
        let has_moved = is_leased || !node.peers.iter().all(|peer| is_listed(*peer));
        let is_stray = |vip: &IpAddr| node.addresses.iter().all(|own| !own.net.contains(vip));
        for old in settings.vips().filter(is_stray).filter(|_| has_moved) {
            let is_free = |new: &IpAddr| !uses.hosts.contains_key(new);
            let new = same_host_in(own.net, old).filter(is_free);
            found.extend(new.map(|new| Proposal { pair: (old, new), vacant: new }));
        }
        let is_alone = members().all(|member| member.peers == node.peers);
        let was_its_own = |old: &IpAddr| {
            let is_odd_one = named.contains(old) && unnamed == 1 && !named.contains(&node.address);
            let is_gone = !is_listed(*old) && uses.hosts.get(old).is_none_or(|it| !it.is_ours());
            is_gone && !copies.is_empty() && (is_odd_one || (is_alone && is_leased))
        };
        let old = settings.endpoint_address().filter(was_its_own);
        found.extend(old.map(|old| Proposal { pair: (old, node.address), vacant: old }));
    }
    // Control planes in different subnets cannot share a VIP.
    let is_clear = |old| found.iter().filter(|other| other.pair.0 == old).count() == 1;
    let is_open = |old| is_clear(old) && mapping.is_silent_on(old) && mapping.endpoint().is_none();
    found.iter().copied().filter(|own| is_open(own.pair.0)).collect()
}

fn same_host_in(net: IpNet, old: IpAddr) -> Option<IpAddr> {
    let new: IpAddr = match (net, old) {
        (IpNet::V4(net), IpAddr::V4(old)) => (net.network() | (old & net.hostmask())).into(),
        (IpNet::V6(net), IpAddr::V6(old)) => (net.network() | (old & net.hostmask())).into(),
        _ => return None,
    };
    (new != net.network() && new != net.broadcast()).then_some(new)
}

/// The nodes that a rescue's mapping would move, although the cluster works where they are.
pub(super) fn left_to_a_move(
    start: &Request<'_>,
    diagnosis: Option<&Diagnosis<'_>>,
) -> Option<Vec<NodeName>> {
    let Request { inventory, mapping, .. } = *start;
    let moves =
        |node: &&Node| node.addresses.iter().any(|own| mapping.interface(own.net).is_some());
    let nodes = Vec::from_iter(inventory.nodes.iter().filter(moves).map(|node| node.name.clone()));
    let works =
        diagnosis?.has_quorum && inventory.control_planes().all(|node| node.live.time_synced);
    let is_half_moved = start.recovery?.is_half_moved && start.end().is_none();
    (start.purpose() == Purpose::Rescue && works && !is_half_moved && !nodes.is_empty())
        .then_some(nodes)
}

pub(super) fn make(
    targets: &mut [Target<'_>],
    request: &Request<'_>,
    diagnosis: Option<&Diagnosis<'_>>,
) -> Result<(), Box<Finding>> {
    let endpoints =
        Vec::from_iter(targets.iter().map(|own| endpoint(own, targets, request, diagnosis)));
    for (target, endpoint) in targets.iter_mut().zip(endpoints) {
        repair(target, endpoint).map_err(|error| Finding::unwritable(target.node, &error))?;
    }
    Ok(())
}

fn repair(target: &mut Target<'_>, endpoint: Option<IpAddr>) -> Result<(), ConfigError> {
    let node = target.node;
    if node.short_hostname() != node.name.as_str() {
        target.config = target.config.with_hostname(node.name.as_str())?;
        target.pins.retain(|pin| !matches!(pin, Pin::Hostname(_)));
        target.pins.push(Pin::Hostname(node.name.to_string()));
    }
    // A filter that the mapping itself would break is the mapping's fault, and is refused.
    let peers = actual_peers(node);
    let wanted = BTreeSet::from_iter(peers.iter().map(|own| target.successor(*own)));
    let is_astray = !target.moves() || peers != node.peers;
    if node.is_control_plane()
        && is_astray
        && target.peers() != wanted
        && !target.pins.contains(&Pin::Patch)
    {
        let wanted = Vec::from_iter(wanted);
        target.config = target.config.with_etcd_advertising(&wanted, &wanted)?;
        target.pins.push(Pin::EtcdAddress);
    }
    if lacks_kubelet_address(node, &node.config) && lacks_kubelet_address(node, &target.config) {
        target.config = target.config.with_kubelet_addresses(&[target.to()])?;
        target.pins.push(Pin::KubeletAddress);
    }
    if let Some(url) = endpoint.and_then(|address| target.after().endpoint_at(address)) {
        target.config = target.config.moved_to_endpoint(&url)?;
        target.pins.push(Pin::Endpoint(url));
    }
    Ok(())
}

/// The address that replaces a node's cluster endpoint, if no control plane has that any more.
fn endpoint(
    target: &Target<'_>,
    all: &[Target<'_>],
    request: &Request<'_>,
    diagnosis: Option<&Diagnosis<'_>>,
) -> Option<IpAddr> {
    let (Request { inventory, mapping, .. }, endpoint) =
        (*request, target.after().endpoint_address()?);
    let (present, absent): (Vec<_>, Vec<_>) = (all.iter())
        .take_while(|own| own.node.is_control_plane())
        .partition(|own| is_present(inventory, own.node));
    let leads_to = |address| {
        present.iter().any(|own| own.will_hold(address) || own.vips().any(|vip| vip == address))
    };
    if leads_to(endpoint) || mapping.endpoint().is_some() {
        return None;
    }
    let of = |node: &Node| present.iter().copied().find(|own| own.node.id == node.id);
    let heir = diagnosis
        .map_or_else(|| first_to_restore(present.iter().copied(), all), |own| of(own.best))?;
    let was = |peers: &BTreeSet<IpAddr>| {
        peers.iter().any(|own| [*own, mapping.after(*own)].contains(&endpoint))
    };
    let mut members = diagnosis.into_iter().flat_map(|own| &own.members);
    if let Some((_, node)) = members
        .find(|(member, node)| was(&member.peers) && node.is_none_or(|own| !own.holds(endpoint)))
    {
        return Some(node.and_then(of).unwrap_or(heir).to());
    }
    if absent.iter().any(|own| own.will_hold(endpoint))
        || request.recovery?.lost(inventory).any(|(_, peers)| was(peers))
        || (request.recovery?.former.values().any(was) && !inventory.occupied.contains(&endpoint))
    {
        return Some(heir.to());
    }
    // A node that was away while the others were repaired takes their endpoint.
    let is_gone = !inventory.occupied.contains(&endpoint) && !mapping.keeps(endpoint);
    heir.after().endpoint_address().filter(|own| is_gone && leads_to(*own))
}
