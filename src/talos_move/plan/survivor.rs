//! Choosing the member that never leaves.
//!
//! Talos does not leave or join through its own etcd. It dials its cluster endpoint, the API
//! servers that Kubernetes lists, and the control planes from discovery. If none of those leads
//! to a live member, a Leave hangs and a join never starts.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::diagnosis::actual_peers;
use super::{Finding, Target};
use crate::model::{Host, NodeName};
use crate::talos_move::inventory::Node;

/// What a node's cluster endpoint stands for after the move.
#[derive(Clone, Copy, Debug)]
pub(super) enum Endpoint<'t, 'a> {
    Node(&'t Target<'a>),
    Vip(IpAddr),
    /// A name or a load balancer, which only the operator can repoint.
    Outside(&'t Host),
    Unset,
}

impl<'t, 'a> Endpoint<'t, 'a> {
    pub fn of(node: &'t Target<'a>, all: &'t [Target<'a>]) -> Self {
        let Some(host) = node.after().endpoint.as_ref().map(|url| url.host()) else {
            return Self::Unset;
        };
        let Some(address) = node.after().endpoint_address() else { return Self::Outside(host) };
        let control_planes = || all.iter().take_while(|target| target.node.is_control_plane());
        if control_planes().any(|target| target.vips().any(|vip| vip == address)) {
            return Self::Vip(address);
        }
        control_planes()
            .find(|target| target.will_hold(address))
            .map_or(Self::Outside(host), Self::Node)
    }

    /// Whether it is that node's own address.
    pub fn is(self, node: &NodeName) -> bool {
        matches!(self, Self::Node(target) if target.name() == node)
    }
}

/// The survivor, the members that stay beside it, and those that leave and rejoin.
#[derive(Debug)]
pub(super) struct Roles<'t, 'a> {
    pub survivor: &'t Target<'a>,
    /// Begins with the survivor.
    pub staying: Vec<&'t Target<'a>>,
    pub leaving: Vec<&'t Target<'a>>,
}

impl<'t, 'a> Roles<'t, 'a> {
    /// Prefers a member that does not move, since then only those that move need to leave; then
    /// the leader, which saves a handover.
    pub fn choose(all: &'t [Target<'a>]) -> Result<Self, Box<Finding>> {
        let all_roles = Self::ranked(all);
        let objection = all_roles.first().and_then(Self::objection).unwrap_or(Finding::NoQuorum);
        all_roles.into_iter().find(|roles| roles.objection().is_none()).ok_or(objection.into())
    }

    fn ranked(all: &'t [Target<'a>]) -> Vec<Self> {
        let mut members: Vec<_> = all.iter().filter(|target| target.is_member).collect();
        members.sort_by_key(|target| {
            let etcd = &target.node.live.etcd;
            (!etcd.is_serving(), !target.is_member_in_place(), !etcd.is_leader())
        });
        let mut all_roles =
            Vec::from_iter(members.into_iter().map(|survivor| Self::around(survivor, all)));
        all_roles.sort_by_key(|roles| {
            (!roles.survivor.node.live.etcd.is_serving(), !roles.keeps_the_endpoint(all))
        });
        all_roles
    }

    fn around(survivor: &'t Target<'a>, all: &'t [Target<'a>]) -> Self {
        let others = all
            .iter()
            .filter(|target| target.node.is_control_plane() && target.name() != survivor.name());
        let (mut staying, mut leaving): (Vec<_>, Vec<_>) =
            others.partition(|target| survivor.is_member_in_place() && target.is_member_in_place());
        staying.insert(0, survivor);
        // A join that is under way fails badly if a member leaves meanwhile, so it is settled first.
        leaving.sort_by_key(|target| target.is_member);
        Self { survivor, staying, leaving }
    }

    /// Whether the survivor can serve at its new address, and the others can join it there, before
    /// it has rebooted. Until then its routes, its VIP and what etcd listens on are the old ones.
    pub fn can_grow_before_its_reboot(&self) -> bool {
        let (survivor, at) = (self.survivor, self.survivor.to());
        let gained =
            survivor.renumbered.iter().find(|(old, new)| old.addr() != at && new.addr() == at);
        let Some((_, subnet)) = gained else { return false };
        let finds_it = |joiner: &&Target<'_>| {
            joiner.after().endpoint_address() == Some(at)
                && joiner.peers().iter().all(|peer| subnet.contains(peer))
        };
        survivor.node.live.etcd.is_serving()
            && survivor.listens_everywhere()
            && survivor.can_hold_both()
            && survivor.peers() == [at].into()
            && self.leaving.iter().all(finds_it)
            // With fewer, its reboot would cost the quorum all the same.
            && self.leaving.len() >= 2
    }

    fn objection(&self) -> Option<Finding> {
        let mut members = self.leaving.iter().filter(|target| target.is_member);
        let lost = members.find(|target| !self.can_leave(target))?;
        Some(Finding::CannotLeave {
            node: lost.name().clone(),
            survivor: self.survivor.name().clone(),
            instead: None,
        })
    }

    /// Workers need the cluster endpoint too, so its node had better not be one that leaves.
    fn keeps_the_endpoint(&self, all: &[Target<'a>]) -> bool {
        let is_endpoint = |leaver: &&Target<'_>| Endpoint::of(leaver, all).is(leaver.name());
        !self.leaving.iter().any(is_endpoint) || !self.survivor.node.endpoints.discovered.is_empty()
    }

    fn can_leave(&self, leaver: &Target<'_>) -> bool {
        let (known, given) = (&leaver.node.endpoints, leaver.base.settings().endpoint_address());
        // A node reads the list of API servers through its endpoint, which may be the node that is out.
        let is_whole = self.staying.iter().chain(&self.leaving).all(|own| own.is_member);
        let is_known = |address: &IpAddr| {
            known.configured.contains(address)
                || known.discovered.contains(address)
                || (is_whole && known.api_servers.contains(address))
        };
        self.staying.iter().any(|member| {
            answers_at(member.node).iter().any(|peer| is_known(peer) || given == Some(*peer))
                || (member.listens_everywhere() && member.before().vips().any(|vip| is_known(&vip)))
        })
    }

    /// A joiner that has just booted knows only its cluster endpoint: it would learn of the API
    /// servers from its own, which needs etcd.
    fn is_found_by(&self, joiner: &Target<'a>, all: &[Target<'a>]) -> bool {
        match Endpoint::of(joiner, all) {
            Endpoint::Node(target) => {
                self.staying.iter().any(|member| member.name() == target.name())
                    && joiner.after().endpoint_address().is_some_and(|at| target.will_listen_at(at))
            }
            Endpoint::Vip(vip) => self.staying.iter().all(|member| {
                let is_unbound = member.after().etcd_advertised.is_empty()
                    && member.after().etcd_listen.is_empty();
                member.vips().any(|own| own == vip)
                    && is_unbound
                    && (member.needs_reboot || member.listens_everywhere())
            }),
            // A load balancer forwards only the port of Kubernetes, and a name may be that of one.
            Endpoint::Outside(_) | Endpoint::Unset => false,
        }
    }
}

/// Where a member's etcd takes calls now. It may advertise an address that it has got since it started.
pub(super) fn answers_at(member: &Node) -> BTreeSet<IpAddr> {
    let bound =
        BTreeSet::from_iter(member.etcd_listens.iter().copied().filter(|at| member.holds(*at)));
    let mut peers = actual_peers(member);
    peers.retain(|peer| bound.is_empty() || bound.contains(peer));
    if peers.is_empty() { bound } else { peers }
}

/// For a restore: a node without data, or else the one that the others look for anyway.
pub(super) fn first_to_restore<'t, 'a>(
    control_planes: impl Iterator<Item = &'t Target<'a>>,
    all: &'t [Target<'a>],
) -> Option<&'t Target<'a>> {
    control_planes
        .min_by_key(|own| (own.node.live.etcd.has_data, !Endpoint::of(own, all).is(own.name())))
}

/// For a scale-down. A move that begins has endpoints that work, and no dead member to remove.
pub(super) fn lead_joiners(all: &mut [Target<'_>], is_recovery: bool) -> Result<(), Box<Finding>> {
    let roles =
        if is_recovery { Roles::ranked(all).into_iter().next() } else { Roles::choose(all).ok() };
    let Some(roles) = roles else { return Ok(()) };
    let names = |targets: Vec<&Target<'_>>| {
        BTreeSet::from_iter(targets.iter().map(|own| own.name().clone()))
    };
    let has_joiners = is_recovery && !roles.leaving.is_empty();
    let seekers =
        || roles.leaving.iter().chain(roles.staying.iter().filter(|_| has_joiners)).copied();
    let later = names(seekers().filter(|own| !roles.is_found_by(own, all)).collect());
    let members = all
        .iter()
        .filter(|own| is_recovery && (own.is_member || own.node.live.etcd.status.is_some()));
    let now = names(members.filter(|own| !roles.can_leave(own)).collect());
    lead_to(all, roles.survivor.name(), &now, &later)
}

/// Makes the survivor the cluster endpoint of some nodes: `now`, since Talos removes a member through
/// that, and `later`, until all have joined.
pub(super) fn lead_to(
    all: &mut [Target<'_>],
    survivor: &NodeName,
    now: &BTreeSet<NodeName>,
    later: &BTreeSet<NodeName>,
) -> Result<(), Box<Finding>> {
    let Some(survivor) = all.iter().find(|own| own.name() == survivor) else { return Ok(()) };
    let (here, there) = (answers_at(survivor.node).pop_first(), survivor.etcd_address());
    for target in all {
        target.detour = target.after().endpoint_at(there).filter(|_| later.contains(target.name()));
        if let Some(url) = here
            .and_then(|own| target.after().endpoint_at(own))
            .filter(|_| now.contains(target.name()))
        {
            let base = target.base.moved_to_endpoint(&url);
            target.base = base.map_err(|error| Finding::unwritable(target.node, &error))?;
        }
    }
    Ok(())
}
