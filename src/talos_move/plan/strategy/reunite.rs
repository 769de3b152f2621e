//! Lets members find each other again, with nothing lost.
//!
//! Each gets its final settings, and keeps or borrows the address under which etcd lists it. With
//! quorum back, Talos registers the new addresses itself, and the old ones can go.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;

use super::common::{self, each};
use super::lend::on_its_link;
use super::repair::refresh;
use crate::config::{ConfigError, MachineConfig};
use crate::model::Member;
use crate::talos_move::inventory::Inventory;
use crate::talos_move::plan::diagnosis::{Diagnosis, actual_peers};
use crate::talos_move::plan::draft::{Draft, MANY};
use crate::talos_move::plan::inherited::without_leases;
use crate::talos_move::plan::target::name_follows_address;
use crate::talos_move::plan::{Finding, Pin, Target};
use crate::talos_move::runbook::{ConfigStage, Step};

/// The members that answer and have their data, with the best of them last.
#[derive(Debug)]
pub(super) struct Members<'t, 'a> {
    diagnosis: &'t Diagnosis<'t>,
    all: Vec<(&'t Member, &'t Target<'a>)>,
}

impl<'t, 'a> Members<'t, 'a> {
    pub fn of(diagnosis: &'t Diagnosis<'t>, targets: &'t [Target<'a>]) -> Self {
        let member = |target: &'t Target<'a>| Some((diagnosis.member_of(target.node)?, target));
        let mut all = Vec::from_iter(
            targets.iter().filter(|own| !diagnosis.is_stray(own.node)).filter_map(member),
        );
        all.sort_by_key(|(_, target)| target.node.id == diagnosis.best.id);
        Self { diagnosis, all }
    }

    pub fn targets(&self) -> Vec<&'t Target<'a>> {
        self.all.iter().map(|(_, target)| *target).collect()
    }

    /// Whether some member is to end up elsewhere than etcd lists it.
    pub fn are_displaced(&self) -> bool {
        self.all
            .iter()
            .any(|(member, target)| member.name.is_some() && member.peers != target.peers())
    }

    pub fn obstacle(&self, inventory: &Inventory) -> Option<&'static str> {
        let targets = self.targets();
        let on_link = |a: &Target<'_>, b: &Target<'_>| {
            a.addresses.iter().any(|own| b.peers().iter().any(|peer| own.contains(peer)))
        };
        let mut borrowed = self.all.iter().flat_map(|(member, own)| borrowed(member, own));
        let is_taken = |old: IpAddr| {
            inventory.occupied.contains(&old)
                || inventory.nodes.iter().any(|node| node.live.addresses.contains(&old))
        };
        if targets.len() * 2 <= self.diagnosis.members.len() {
            Some("too few members answer to make a quorum")
        } else if !targets.iter().all(|a| targets.iter().all(|b| on_link(a, b))) {
            Some("the members no longer share a link")
        } else {
            borrowed.any(is_taken).then_some("another machine has one of them now")
        }
    }

    pub fn draft(&self, draft: &mut Draft) -> Result<(), Box<Finding>> {
        let members = self.targets();
        let lost = self.diagnosis.dead().map(|member| Step::Evict { member });
        let regain = lost.chain([Step::Gate]);
        if !self.are_displaced() {
            draft.side_by_side(
                "Update the control planes",
                members.iter().filter_map(|own| common::update(own)),
            );
            draft.phase("Wait for quorum", regain);
            draft.phase(
                "Restart the members that etcd lists wrongly",
                self.all.iter().flat_map(|(member, own)| refresh(member, own)),
            );
            return Ok(());
        }
        let listed = BTreeSet::from_iter(
            self.diagnosis.members.iter().flat_map(|(member, _)| member.peers.clone()),
        );
        for (member, target) in &self.all {
            let both = Vec::from_iter(target.peers().union(&member.peers).copied());
            let now = Vec::from_iter(actual_peers(target.node));
            let pinned = target
                .stage(ConfigStage::Pinned)
                .and_then(|own| own.with_etcd_advertising(&now, &both))
                .and_then(|own| on_its_link(target, own, &borrowed(member, target), None));
            draft.provide(target, ConfigStage::Pinned, pinned)?;
            let with_both = || {
                let mut config = target
                    .stage(ConfigStage::Moved)?
                    .with_etcd_advertising(&Vec::from_iter(target.peers()), &both)?;
                if !target.node.kubelet.is_empty() && target.after().kubelet_node_ips.is_empty() {
                    config = config.with_kubelet_addresses(&Vec::from_iter(
                        target.node.kubelet.iter().map(|own| target.successor(*own)),
                    ))?;
                }
                lend(target, &config, &member.peers, &listed)
            };
            draft.provide(target, ConfigStage::BothAddresses, with_both())?;
        }
        let checks = self.all.iter().flat_map(|(member, own)| {
            let check = |address| Step::CheckFree { node: own.name().clone(), address };
            borrowed(member, own).into_iter().map(check)
        });
        let title = "Give the members both addresses";
        common::give_both_addresses(draft, title, &members, checks.collect());
        let bound = members.iter().filter(|target| !target.listens_everywhere());
        let reboots = bound
            .map(|own| Step::Reboot { node: own.name().clone(), boot: own.node.live.boot.clone() });
        // With quorum there is something to lose.
        draft.phase_at_once(
            "Make etcd listen on them",
            if self.diagnosis.has_quorum { 1 } else { MANY },
            reboots,
        );
        draft.phase("Wait for quorum", regain);
        draft.phase(
            "Drop the old addresses",
            each(&members, |node| Step::Restart { node, config: ConfigStage::Moved }),
        );
        Ok(())
    }
}

fn borrowed(member: &Member, target: &Target<'_>) -> Vec<IpAddr> {
    member.peers.iter().copied().filter(|old| !target.node.holds(*old)).collect()
}

/// Adds a member's old addresses in the narrowest subnet that holds those of all members, since
/// whatever else lies in that subnet is out of the node's reach meanwhile.
fn lend(
    target: &Target<'_>,
    config: &MachineConfig,
    own: &BTreeSet<IpAddr>,
    all: &BTreeSet<IpAddr>,
) -> Result<MachineConfig, ConfigError> {
    let (node, mut config) = (target.node, config.clone());
    // A lease ends when the link gets a static address, and its hostname goes with it.
    if !target.pins.contains(&Pin::StaticAddress) {
        config = without_leases(node, &config, |net| net.addr() == target.to())?;
    }
    if name_follows_address(node) && config.settings().hostname.is_none() {
        config = config.with_hostname(&node.hostname.value)?;
    }
    for address in own.iter().filter(|address| !target.will_hold(**address)) {
        let present = node.addresses.iter().map(|own| own.net).find(|net| net.contains(address));
        let family = all.iter().filter(|other| other.is_ipv4() == address.is_ipv4());
        let lengths = (0..=IpNet::from(*address).max_prefix_len() - 2)
            .rev()
            .filter(|length| present.is_none_or(|net| net.prefix_len() == *length));
        let holds_all = |net: &IpNet| {
            family.clone().all(|other| {
                net.contains(other) && ![net.network(), net.broadcast()].contains(other)
            })
        };
        let net = lengths
            .filter_map(|length| IpNet::new(*address, length).ok())
            .find(|net| present.is_some() || holds_all(net));
        config = config.with_address_beside(target.to(), net.unwrap_or((*address).into()), None)?;
    }
    Ok(config)
}
