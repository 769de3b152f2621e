//! Choosing the member that never leaves.
//!
//! Talos does not leave or join through its own etcd. It dials its cluster endpoint, the API
//! servers that Kubernetes lists, and the control planes from discovery. If none of those leads
//! to a live member, a Leave hangs and a join never starts.

use std::net::IpAddr;

use super::{Finding, Target};
use crate::net::Host;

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
        let mut members: Vec<_> = all.iter().filter(|target| target.is_member).collect();
        members.sort_by_key(|target| {
            let etcd = &target.node.live.etcd;
            (!etcd.is_serving(), !target.is_member_in_place(), !etcd.is_leader())
        });
        let mut objections = Vec::new();
        for roles in members.into_iter().map(|survivor| Self::around(survivor, all)) {
            match roles.objection(all) {
                None => return Ok(roles),
                Some(objection) => objections.push(objection),
            }
        }
        // A line in the mapping mends the way back in, but not the way out.
        let easiest =
            objections.into_iter().min_by_key(|why| matches!(why, Finding::CannotLeave { .. }));
        Err(easiest.unwrap_or(Finding::NoQuorum).into())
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
            && survivor.stays_on_its_link()
            && survivor.peers() == [at].into()
            && self.leaving.iter().all(finds_it)
            // With fewer, its reboot would cost the quorum all the same.
            && self.leaving.len() >= 2
    }

    fn objection(&self, all: &[Target<'a>]) -> Option<Finding> {
        let survivor = || self.survivor.name().clone();
        let mut members = self.leaving.iter().filter(|target| target.is_member);
        if let Some(lost) = members.find(|target| !self.can_leave(target)) {
            return Some(Finding::CannotLeave { node: lost.name().clone(), survivor: survivor() });
        }
        let lost = self.leaving.iter().find(|target| !self.can_join(target, all))?;
        Some(Finding::CannotRejoin {
            node: lost.name().clone(),
            survivor: survivor(),
            address: self.survivor.to(),
        })
    }

    fn can_leave(&self, leaver: &Target<'_>) -> bool {
        let known = &leaver.node.endpoints;
        self.staying.iter().any(|member| {
            let settings = member.before();
            let mut vips = settings.links.iter().flat_map(|link| &link.vips);
            member.node.peers.iter().any(|peer| known.contains(peer))
                || (member.listens_everywhere() && vips.any(|vip| known.contains(vip)))
        })
    }

    fn can_join(&self, joiner: &Target<'a>, all: &[Target<'a>]) -> bool {
        // These fill again after the move, once the endpoint or the discovery service answers.
        let known = &self.survivor.node.endpoints;
        let is_listed = !known.api_servers.is_empty() || !known.discovered.is_empty();
        match Endpoint::of(joiner, all) {
            Endpoint::Node(target) => {
                self.staying.iter().any(|member| member.name() == target.name())
                    || !known.discovered.is_empty()
            }
            Endpoint::Vip(vip) => self.staying.iter().any(|member| {
                let is_wildcard = member.after().etcd_advertised.is_empty()
                    && member.after().etcd_listen.is_empty();
                member.vips().any(|own| own == vip) && (is_wildcard || is_listed)
            }),
            // A name can be pointed straight at the survivor; a load balancer forwards only 6443.
            Endpoint::Outside(Host::Name(_)) => true,
            Endpoint::Outside(Host::Address(_)) | Endpoint::Unset => is_listed,
        }
    }
}
