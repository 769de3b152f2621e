//! What a rescue says of clusters whose network has changed, and a plan of nodes that have moved.

use std::net::IpAddr;

use reip::model::Consent;
use reip::talos_move::inventory::{Origin, Sourced};
use reip::talos_move::plan::{Finding, Recovery, proposals};
use reip::talos_move::runbook::Step;

use super::Case;
use super::recovery::{copies, readdressed, recover, rescuing, without_quorum};
use crate::site::*;

fn rescue(site: &Site, mapping: Option<&str>) -> Vec<Finding> {
    super::recovery::rescue(site, mapping, &Consent::default(), false)
}

/// The configs name the address that cp1 had before.
fn with_old_endpoint() -> Site {
    site().configured("", "cluster: {controlPlane: {endpoint: 'https://192.168.1.99:6443'}}")
}

pub fn arrived() -> Case {
    let site = with_old_endpoint();
    ["192.168.1.99: 192.168.1.101", "nameservers: [192.168.1.53]"]
        .map(|mapping| site.findings(mapping))
}

pub fn contradicted() -> Case {
    ["192.168.1.101: 192.168.10.102\n192.168.1.102: 192.168.10.101", MOVE]
        .map(|mapping| rescue(&readdressed(), Some(mapping)))
}

pub fn no_time() -> Case {
    let site = without_quorum(site()).seen("cp", |node| {
        node.live.time_synced = false;
        node.time_servers.value = vec!["time.cloudflare.com".parse().unwrap()];
    });
    [None, Some("ntp: [192.168.1.11]")].map(|mapping| rescue(&site, mapping))
}

pub fn name_taken() -> Case {
    [readdressed().seen("w1", |node| node.name = "cp1".into()), readdressed()]
        .map(|site| rescue(&site, None))
}

pub fn unreached() -> Case {
    let site = readdressed();
    ["w2", "w1"].map(|known| {
        recover(&site, None, &Recovery { known: [known.into()].into(), ..rescuing(&site) }).0
    })
}

pub fn endpoint_gone() -> Case {
    [None, Some("192.168.1.99: 192.168.1.101")].map(|mapping| rescue(&with_old_endpoint(), mapping))
}

pub fn gateway_gone() -> Case {
    let site = site().edited("", "gateway: 192.168.1.1", "gateway: 192.168.7.1");
    [None, Some("192.168.7.1: 192.168.1.1")].map(|mapping| rescue(&site, mapping))
}

#[test]
fn a_silent_address_that_a_member_had_may_have_been_leased_to_another_node() {
    let moved = || without_quorum(site().after("192.168.1.102: 192.168.1.152"));
    let is_reported = |site: Site, named: &[IpAddr], mapping: Option<&str>| {
        let (known, named) = (["192.168.1.102".into()].into(), named.into());
        let (findings, _) = recover(&site, mapping, &Recovery { known, named, ..rescuing(&site) });
        findings.iter().any(|finding| matches!(finding, Finding::Unreached { .. }))
    };
    let (leased, named) =
        (|| moved().seen("", |node| node.addresses[0].origin = Origin::Dhcp), [old(102)]);
    assert!(is_reported(leased(), &named, None));
    assert!(is_reported(moved(), &named, Some("192.168.1.112: 192.168.1.102")));

    assert!(!is_reported(leased(), &[], None), "the talosconfig has old addresses");
    assert!(!is_reported(leased(), &named, Some("192.168.1.102: 192.168.1.152")));
    assert!(!is_reported(moved(), &named, None));
}

pub fn still_to_move() -> Case {
    [Some(MOVE), None].map(|mapping| rescue(&site(), mapping))
}

#[test]
fn a_member_gives_up_its_place_in_the_list_before_the_one_that_has_its_old_address() {
    let listed = site().inventory.members().unwrap().to_vec();
    for (leases, order) in [
        ("192.168.1.102: 192.168.1.152\n192.168.1.103: 192.168.1.102", ["cp2", "cp3"]),
        ("192.168.1.103: 192.168.1.153\n192.168.1.102: 192.168.1.103", ["cp3", "cp2"]),
    ] {
        let site =
            site().after(leases).seen("cp", |node| node.live.etcd.members = Some(listed.clone()));
        let plan = Ready(recover(&site, None, &rescuing(&site)).1.unwrap());
        assert_eq!(plan.nodes(|step| matches!(step, Step::Register { .. })), order);
    }
}

pub fn vip_gone() -> Case {
    let site = site().with_vip().edited("", "192.168.1.100", "192.168.7.100");
    [None, Some("192.168.7.100: 192.168.1.100")].map(|mapping| rescue(&site, mapping))
}

pub fn proposed() -> Case {
    let site = with_old_endpoint();
    [[(old(99), old(101))].into(), [].into()].map(|proposed| {
        let recovery = Recovery { proposed, ..rescuing(&site) };
        recover(&site, Some("192.168.1.99: 192.168.1.101"), &recovery).0
    })
}

pub fn second_nodes() -> Case {
    ["w9", "w8"].map(|registered| {
        let site = site()
            .seen("w1", |node| node.hostname = Sourced { value: "w9".into(), origin: Origin::Dhcp })
            .running(|own| {
                own.nodes.push(own.nodes[3].clone());
                own.nodes[4].item.name = registered.into();
            });
        rescue(&site, None)
    })
}

pub fn leased() -> Case {
    [Origin::Dhcp, Origin::Config].map(|origin| {
        rescue(&readdressed().seen("w1", |node| node.addresses[0].origin = origin), None)
    })
}

#[test]
fn a_pair_is_proposed_only_where_the_nodes_point_to_it() {
    let pairs = |site: &Site, mapping: &str, named: &[u8]| {
        let (named, mapping) =
            (named.iter().copied().map(old).collect(), site.request(mapping).mapping);
        let found = proposals(&site.inventory, &copies(site), mapping, &named);
        Vec::from_iter(found.into_iter().map(|own| own.pair))
    };
    let (site, other) = (with_old_endpoint(), "10.9.9.9: 10.9.9.8");
    assert_eq!(pairs(&site, other, &[99, 102, 103]), [(old(99), old(101))]);
    assert_eq!(pairs(&site, other, &[99, 102]), [], "either of two may have had it");
    assert_eq!(pairs(&site, other, &[99, 101, 102, 103]), [], "it is a load balancer");
    assert_eq!(pairs(&site, "192.168.1.99: keep", &[99, 102, 103]), []);

    let with_vip = |vip| crate::site::site().with_vip().edited("", "192.168.1.100", vip);
    let leased = |vip| with_vip(vip).seen("cp", |node| node.addresses[0].origin = Origin::Dhcp);
    let stray = "192.168.7.100";
    assert_eq!(pairs(&leased(stray), other, &[]), [(stray.parse().unwrap(), old(100))]);
    assert_eq!(pairs(&with_vip(stray), other, &[]), [], "no node has moved");
    assert_eq!(pairs(&leased("192.168.7.111"), other, &[]), [], "the worker has that number");
}
