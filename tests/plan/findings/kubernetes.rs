//! Findings about what lives in Kubernetes, and about its ranges.

use reip::kubernetes::facts::Ipam;
use reip::kubernetes::leftovers::{BalancerPool, Hit, Monitor, Unread};
use reip::model::Ranges;
use reip::model::object::Id;
use reip::talos_move::plan::{Finding, Unfit};

use super::Case;
use crate::site::*;

const WIDER: &str = "10.244.0.0/16: 10.244.0.0/15";

fn id(kind: &str, name: &str) -> Id {
    Id { kind: kind.into(), namespace: Some("default".into()), name: name.into() }
}

pub fn kubernetes_down() -> Case {
    let down = site().with(|site| {
        site.inventory.kubernetes =
            Err(reip::kubernetes::facts::NoKubernetes::Silent("connection refused".into()))
    });
    [down, site()].map(|site| site.findings(MOVE))
}

pub fn foreign_nodes() -> Case {
    [false, true]
        .map(|is_talos| site().running(|it| it.nodes[3].is_talos = is_talos).findings(MOVE))
}

pub fn range_unfit() -> Case {
    [Ipam::Cilium, Ipam::NodeRanges].map(|ipam| site().running(|it| it.ipam = ipam).findings(WIDER))
}

pub fn workload_outage() -> Case {
    ["10.96.0.0/12: 172.20.0.0/16", WIDER].map(|mapping| site().findings(mapping))
}

pub fn in_balancer_pool() -> Case {
    [111, 112].map(|first| {
        let ranges = Ranges::between(new(first), new(120));
        let pool = BalancerPool { object: id("IPAddressPool", "lan"), ranges };
        site().running(|it| it.leftovers.pools.push(pool)).findings(MOVE)
    })
}

fn with_monitor(address: &str) -> Site {
    let monitor = Monitor { namespace: "rook-ceph".into(), name: "a".into(), address: ip(address) };
    site().running(|it| it.leftovers.monitors.push(monitor))
}

pub fn ceph_monitors() -> Case {
    ["192.168.1.111", "10.96.0.7"].map(|address| with_monitor(address).findings(MOVE))
}

pub fn leftovers() -> Case {
    let hit = Hit { api_version: "v1".into(), object: id("Secret", "nas"), spot: None };
    [site().running(|it| it.leftovers.add(hit)), site()].map(|site| site.findings(MOVE))
}

pub fn unscanned() -> Case {
    let unread = Unread { what: "metrics.k8s.io/v1beta1".into(), why: "it is down".into() };
    [site().running(|it| it.leftovers.unread.push(unread)), site()].map(|site| site.findings(MOVE))
}

#[test]
fn ceph_monitors_block_until_they_are_acknowledged() {
    let site = with_monitor("192.168.1.111");
    assert_eq!(site.plan(MOVE).blockers(), 1);
    assert_eq!(site.with(|site| site.options.move_ceph_monitors = true).plan(MOVE).blockers(), 0);
}

#[test]
fn each_reason_why_a_range_is_unfit() {
    let why = |site: &Site, mapping| {
        site.findings(mapping).into_iter().find_map(|finding| match finding {
            Finding::RangeUnfit { why, .. } => Some(why),
            _ => None,
        })
    };
    let pods = "10.244.0.0/16: 10.200.0.0/16";
    let flagged = site().configured(
        "cp",
        "cluster: {controllerManager: {extraArgs: {cluster-cidr: 10.244.0.0/16}}}",
    );
    let guarded = site().running(|it| it.nodes[3].has_finalizer = true);
    let down = site().with(|site| {
        site.inventory.kubernetes =
            Err(reip::kubernetes::facts::NoKubernetes::Silent("refused".into()))
    });
    let overlap = |mapping| matches!(why(&site(), mapping), Some(Unfit::Overlaps { .. }));

    assert_eq!(why(&site(), pods), None);
    assert_eq!(why(&flagged, pods), Some(Unfit::Flag { flag: "cluster-cidr" }));
    assert_eq!(why(&guarded, pods), Some(Unfit::Irreplaceable { node: "w1".into() }));
    assert_eq!(why(&guarded, WIDER), None);
    assert_eq!(why(&down, pods), Some(Unfit::KubernetesDown));
    assert_eq!(why(&site(), "10.244.0.0/16: 10.200.0.0/22"), None);
    assert_eq!(
        why(&site(), "10.244.0.0/16: 10.200.0.0/23"),
        Some(Unfit::TooSmall { needed: 4, each: 24 })
    );
    assert_eq!(why(&site(), "10.96.0.0/12: 172.0.0.0/11"), Some(Unfit::TooLarge { prefix: 12 }));
    assert!(overlap("10.244.0.0/16: 10.100.0.0/16") && overlap("10.96.0.0/12: 192.168.0.0/16"));
}
