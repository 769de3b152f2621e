//! Rollbacks, restores and rescues that would be unsafe.

use std::collections::BTreeMap;

use reip::cluster::{MemberId, NodeName};
use reip::job::Consent;
use reip::plan::recovery::{self, Destination, Rescue, Salvage};
use reip::plan::{Finding, Options};
use reip::runbook::Edition;

use super::{Case, check};
use crate::site::*;

fn consent(wipe: bool, fenced: &[&str]) -> Consent {
    Consent { wipe, fenced: fenced.iter().copied().map(NodeName::from).collect() }
}

fn without_cp3(site: Site) -> Site {
    site.with(|site| drop(site.inventory.nodes.remove(2)))
}

fn without_quorum(site: Site) -> Site {
    site.seen("cp", |node| (node.live.etcd.members, node.live.etcd.status) = (None, None))
}

/// Every node has a new address, and etcd knows only the old.
fn readdressed() -> Site {
    without_quorum(site().after(MOVE))
}

/// With a copy of each member's data, which lists the members as they were at first.
fn rescue(site: &Site, mapping: Option<&str>, consent: &Consent, rebuild: bool) -> Vec<Finding> {
    let members = crate::site::site().inventory.members().unwrap().to_vec();
    let copy = Salvage { index: 9, revision: 5, members };
    let holders = site.inventory.nodes.iter().filter(|node| node.live.etcd.has_data);
    let salvage: BTreeMap<_, _> = holders.map(|node| (node.name.clone(), copy.clone())).collect();
    let mapping = mapping.map(|mapping| site.request(mapping).mapping);
    let inventory = &site.inventory;
    recovery::rescue(Rescue { inventory, salvage: &salvage, mapping, consent, rebuild }).findings
}

fn restore(now: &Site, consent: &Consent) -> Vec<Finding> {
    let first = site().inventory;
    let members = first.control_planes().map(|node| (node.name.clone(), node.peers.clone()));
    recovery::restore(&now.inventory, None, &members.collect(), consent).findings
}

fn rollback(now: &Site, consent: &Consent) -> Vec<Finding> {
    let Ready(work) = site().ready(MOVE);
    let originals = site().inventory.nodes.into_iter().map(|node| (node.name, node.config));
    let book = &work.runbook;
    let origin = Destination {
        book,
        end: Edition::Original,
        configs: originals.collect(),
        history: vec![book],
    };
    let inventory = now.request("192.168.10.0/24: 192.168.1.0/24").inventory;
    recovery::rollback(inventory, &origin, consent, Options::default()).findings
}

pub fn unfenced() -> Case {
    [&[][..], &["cp3"]].map(|fenced| restore(&without_cp3(site()), &consent(true, fenced)))
}

#[test]
fn rescue_and_rollback_need_a_fence_too() {
    let fences = || [consent(false, &[]), consent(false, &["cp3"])];
    check(
        "Unfenced",
        fences().map(|consent| rescue(&without_cp3(readdressed()), None, &consent, false)),
    );
    check("Unfenced", fences().map(|consent| rollback(&without_cp3(site().after(MOVE)), &consent)));
}

#[test]
fn a_rollback_needs_quorum_and_a_route_back() {
    let (moved, consent) = (site().after(MOVE), Consent::default());
    let unrouted = moved.clone().with(|site| site.operator = |to| (to > new(0)).then(|| new(250)));
    check("NoQuorum", [rollback(&readdressed(), &consent), rollback(&moved, &consent)]);
    check("NoRoute", [rollback(&unrouted, &consent), rollback(&moved, &consent)]);
}

pub fn fenced_but_up() -> Case {
    [site(), without_cp3(site())].map(|site| restore(&site, &consent(true, &["cp3"])))
}

pub fn needs_wipe() -> Case {
    [false, true].map(|wipe| restore(&site(), &consent(wipe, &[])))
}

#[test]
fn a_rescue_wipes_only_to_rebuild() {
    check(
        "NeedsWipe",
        [true, false].map(|rebuild| rescue(&readdressed(), None, &Consent::default(), rebuild)),
    );
}

pub fn split() -> Case {
    let founded = site().seen("cp3", |node| {
        let members = node.live.etcd.members.as_mut().unwrap();
        members.drain(..2);
        members[0].id = MemberId(99);
    });
    [founded, site()].map(|site| rescue(&site, None, &Consent::default(), false))
}

pub fn not_about_addresses() -> Case {
    [without_quorum(site()), readdressed()]
        .map(|site| rescue(&site, None, &Consent::default(), false))
}

pub fn no_data() -> Case {
    ["cp", "cp3"].map(|who| {
        let emptied = readdressed().seen(who, |node| node.live.etcd.has_data = false);
        rescue(&emptied, None, &consent(true, &[]), true)
    })
}

pub fn unmatched() -> Case {
    // The fence answers for the member that seems to be missing.
    let renamed = readdressed().seen("cp3", |node| node.name = "talos-192-168-10-103".into());
    [None, Some(MOVE)].map(|mapping| rescue(&renamed, mapping, &consent(false, &["cp3"]), false))
}
