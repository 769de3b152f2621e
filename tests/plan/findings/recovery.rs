//! Rollbacks, restores and rescues that would be unsafe.

use std::collections::BTreeMap;

use reip::engine::Job;
use reip::model::{Consent, Member, MemberId, NodeName, Service};
use reip::talos_move::inventory::Node;
use reip::talos_move::plan::{
    self, End, EtcdCopy, Finding, Options, Order, Recovery, Request, Work,
};
use reip::talos_move::runbook::{ConfigStage, Step};

use super::{Case, check};
use crate::site::*;

fn consent(wipe: bool, fenced: &[&str]) -> Consent {
    Consent {
        wipe,
        fenced: fenced.iter().copied().map(NodeName::from).collect(),
        ..Consent::default()
    }
}

fn without_cp3(site: Site) -> Site {
    site.with(|site| drop(site.inventory.nodes.remove(2)))
}

pub fn without_quorum(site: Site) -> Site {
    site.seen("cp", lose_quorum)
}

fn lose_quorum(node: &mut Node) {
    let etcd = &mut node.live.etcd;
    (etcd.members, etcd.status, etcd.service) = (None, None, Service::Running);
}

/// Every node has a new address, and etcd knows only the old.
pub fn readdressed() -> Site {
    without_quorum(site().after(MOVE))
}

/// A copy of each member's data, which lists the members as they were at first.
pub fn copies(site: &Site) -> BTreeMap<NodeName, EtcdCopy> {
    let members = crate::site::site().inventory.members().unwrap().to_vec();
    let copy = |member: &Member| EtcdCopy {
        member: Some(member.id),
        index: 9,
        revision: 5,
        members: members.clone(),
        ..EtcdCopy::default()
    };
    let holders =
        site.inventory.nodes.iter().zip(&members).filter(|(node, _)| node.live.etcd.has_data);
    holders.map(|(node, member)| (node.name.clone(), copy(member))).collect()
}

pub fn rescuing(site: &Site) -> Recovery {
    let order = Order::Rescue { data_from: None, rebuild: false };
    Recovery { order, copies: copies(site), ..Recovery::default() }
}

pub fn recover(
    site: &Site,
    mapping: Option<&str>,
    recovery: &Recovery,
) -> (Vec<Finding>, Option<Work>) {
    let request = site.request(mapping.unwrap_or("192.168.10.0/24: 192.168.1.0/24"));
    let mapping = if mapping.is_some() { request.mapping } else { &Default::default() };
    let options = Options::choosing(None);
    let plan = plan::plan(Request { mapping, options, recovery: Some(recovery), ..request });
    (plan.findings, plan.work)
}

pub fn rescue(
    site: &Site,
    mapping: Option<&str>,
    consent: &Consent,
    rebuild: bool,
) -> Vec<Finding> {
    let (order, consent) = (Order::Rescue { data_from: None, rebuild }, consent.clone());
    recover(site, mapping, &Recovery { order, consent, ..rescuing(site) }).0
}

/// Without what every rebuild says.
fn objections(mut findings: Vec<Finding>) -> Vec<Finding> {
    findings.retain(|finding| {
        !matches!(finding, Finding::SetsAside { .. } | Finding::GoesOnAlone { .. })
    });
    findings
}

fn restore(now: &Site, consent: &Consent) -> Vec<Finding> {
    let first = site().inventory;
    let members = first.control_planes().map(|node| (node.name.clone(), node.peers.clone()));
    let order = Order::Restore { snapshot: None, from_another_cluster: false };
    let (members, consent) = (members.collect(), consent.clone());
    recover(now, None, &Recovery { order, members, consent, ..Recovery::default() }).0
}

/// One end of the usual move.
pub fn end_of_the_move(now: &Site, stage: ConfigStage) -> End {
    let Ready(work) = site().ready(MOVE);
    let load = |node: &NodeName, digest| {
        let mut configs = work.configs_of(node);
        configs
            .find(|config| reip::model::Digest::of(config.text()) == digest)
            .cloned()
            .ok_or(digest)
    };
    End::of((&work.runbook, stage), &[&work.runbook], &now.inventory, load).unwrap()
}

fn rollback(now: &Site, consent: &Consent) -> Vec<Finding> {
    let (end, consent) = (Some(end_of_the_move(now, ConfigStage::Original)), consent.clone());
    recover(now, None, &Recovery { order: Order::Rollback, end, consent, ..rescuing(now) }).0
}

pub fn taken() -> Case {
    let moved = || site().after(MOVE);
    [moved().with(|site| site.inventory.occupied = [old(102)].into()), moved()]
        .map(|site| rollback(&site, &Consent::default()))
}

pub fn apart() -> Case {
    let site = site()
        .seen("cp3", |node| *node = crate::site::site().after(MOVE).inventory.nodes.remove(2));
    let site = site.edited("cp3", "192.168.10.101:6443", "192.168.1.101:6443");
    [[].into(), ["cp3".into()].into()].map(|routed| {
        recover(&site, None, &Recovery { is_half_moved: true, routed, ..rescuing(&site) }).0
    })
}

pub fn unfenced() -> Case {
    [&[][..], &["cp3"]]
        .map(|fenced| objections(restore(&without_cp3(site()), &consent(false, fenced))))
}

#[test]
fn a_restore_goes_on_without_a_worker_only_where_no_node_leaves_it_behind() {
    let restore = |gone: &str, stage| {
        let mut now = site();
        now.inventory.nodes.retain(|node| node.name.as_str() != gone);
        let order = Order::Restore { snapshot: None, from_another_cluster: false };
        let end = Some(end_of_the_move(&now, stage));
        let mapping = (stage == ConfigStage::Final).then_some(MOVE);
        objections(recover(&now, mapping, &Recovery { order, end, ..Recovery::default() }).0)
    };
    check("Unreached", [restore("w1", ConfigStage::Original), vec![]]);
    check("Unfenced", [restore("w1", ConfigStage::Final), vec![]]);
    check("Unfenced", [restore("cp3", ConfigStage::Original), vec![]]);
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

/// The nodes have arrived, and ask a DNS server on the new network.
pub fn not_original() -> Case {
    let now = site().after(MOVE).seen("", |node| node.resolvers.value = vec![new(254)]);
    let [first, last] =
        [ConfigStage::Original, ConfigStage::Final].map(|stage| end_of_the_move(&now, stage));
    let end = Some(first.replacing(site().request(MOVE).mapping.clone(), &last));
    let recovery = Recovery { order: Order::Resume, end, ..rescuing(&now) };
    ["192.168.10.0/24: 192.168.20.0/24", "192.168.1.0/24: 192.168.20.0/24"].map(|mapping| {
        let mut findings = objections(recover(&now, Some(mapping), &recovery).0);
        // The site knows the operator's routes only for its own move.
        findings.retain(|finding| !matches!(finding, Finding::NoRoute { .. }));
        findings
    })
}

pub fn fenced_but_up() -> Case {
    [site(), without_cp3(site())].map(|site| objections(restore(&site, &consent(false, &["cp3"]))))
}

pub fn sets_aside() -> Case {
    let emptied = without_quorum(site()).seen("cp", |node| node.live.etcd.has_data = false);
    [site(), emptied].map(|site| restore(&site, &Consent::default()))
}

pub fn goes_on_alone() -> Case {
    let emptied = |site: Site, who| site.seen(who, |node| node.live.etcd.has_data = false);
    [emptied(emptied(readdressed(), "cp1"), "cp3"), readdressed()]
        .map(|site| rescue(&site, None, &Consent::default(), false))
}

pub fn changed_since() -> Case {
    let changes = [
        ("192.168.10.101:6443", "192.168.10.102:6443"),
        ("machine:\n", "machine:\n  nodeLabels: {zone: a}\n"),
    ];
    changes.map(|(old, new)| {
        let changed = site().after(MOVE).seen("cp2", |node| {
            node.config =
                reip::config::MachineConfig::parse(node.config.text().replace(old, new)).unwrap();
            node.live.running = reip::model::Digest::of(node.config.text());
        });
        rollback(&changed, &Consent::default())
    })
}

pub fn no_data_on() -> Case {
    let site = readdressed();
    ["w1", "cp2"].map(|node| {
        let order = Order::Rescue { data_from: Some(node.into()), rebuild: false };
        recover(&site, None, &Recovery { order, ..rescuing(&site) }).0
    })
}

/// cp1 was bootstrapped again, which gave it its old member ID, and cp3 has joined it. cp2 has the
/// real data, and no quorum.
fn bootstrapped_again(revision: i64, differs: bool) -> (Site, BTreeMap<NodeName, EtcdCopy>) {
    let site = site().seen("cp", |node| {
        let members = node.live.etcd.members.as_mut().unwrap();
        members.remove(1);
        members[1].id = MemberId(99);
    });
    let site =
        site.seen("cp3", |node| node.live.etcd.status.as_mut().unwrap().member = MemberId(99));
    let site = site.seen("cp2", lose_quorum);
    let mut copies = copies(&site);
    for (node, copy) in &mut copies {
        let others = if node.as_str() == "cp2" { &["cp1", "cp3"][..] } else { &["cp2"] };
        copy.differs_from = others.iter().filter(|_| differs).map(|name| (*name).into()).collect();
        copy.revision = if node.as_str() == "cp2" { 5 } else { revision };
    }
    (site, copies)
}

pub fn split() -> Case {
    let (site, copies) = bootstrapped_again(9, true);
    [None, Some("cp2".into())].map(|data_from| {
        let (order, copies) = (Order::Rescue { data_from, rebuild: false }, copies.clone());
        objections(recover(&site, None, &Recovery { order, copies, ..Recovery::default() }).0)
    })
}

#[test]
fn quorum_never_decides_which_data_is_real() {
    let forced = |revision, differs| {
        let (site, copies) = bootstrapped_again(revision, differs);
        let work = recover(&site, None, &Recovery { copies, ..rescuing(&site) }).1?;
        work.runbook.steps().find(|step| matches!(step, Step::Force { .. }))?.node().cloned()
    };
    assert_eq!(forced(1, false), Some("cp2".into()), "the other cluster is empty");
    assert_eq!(forced(3, false), None, "it may have been restored on purpose");
    assert_eq!(forced(3, true), None);
}

pub fn not_about_addresses() -> Case {
    [without_quorum(site()), readdressed()]
        .map(|site| rescue(&site, None, &Consent::default(), false))
}

pub fn no_data() -> Case {
    ["cp", "cp3"].map(|who| {
        let emptied = readdressed().seen(who, |node| node.live.etcd.has_data = false);
        objections(rescue(&emptied, None, &consent(false, &[]), true))
    })
}

pub fn unmatched() -> Case {
    // The fence answers for the member that seems to be missing.
    let renamed = readdressed().seen("cp3", |node| node.name = "talos-192-168-10-103".into());
    let consent = consent(false, &["cp3"]);
    // Only a node whose log cannot be read is not known by its member ID.
    [None, Some(MemberId(3))].map(|member| {
        let mut copies = copies(&renamed);
        copies.get_mut(&"talos-192-168-10-103".into()).unwrap().member = member;
        recover(
            &renamed,
            None,
            &Recovery { copies, consent: consent.clone(), ..rescuing(&renamed) },
        )
        .0
    })
}
