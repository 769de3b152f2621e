//! Giving chosen Proxmox machines a range of their own.

use std::fs;

use crate::killing::killed_at_every_step;
use crate::lab::*;

const ONLY: &str = "--only machinedeployment/edge";
const V4: &str = "10.1.0.100-10.1.0.110";
const V6: &str = "fd00:1::100-fd00:1::110";

fn edge_and_others() -> (Vec<Machine>, Vec<Machine>) {
    machines().into_iter().partition(|machine| machine.name.starts_with("edge-"))
}

fn both_families_move_and_come_back() {
    let (original, default_pools, (_, others), earlier) =
        (specs(), pools(), edge_and_others(), made().len());
    killed_at_every_step(&format!("capi apply MAPPING {ONLY}"));
    let (edge, untouched) = edge_and_others();
    for Machine { addresses, links, .. } in &edge {
        assert_eq!(links, "/24 via 10.1.0.1 metric 200, /64 via fd00:1::1 metric 300");
        assert!(matches!(&addresses[..], [v4, v6] if within(V4, v4) && within(V6, v6)), "{edge:?}");
    }
    assert_eq!(untouched, others);
    assert_eq!(made()[earlier..], ["edge", "edge"]);
    let now = pools();
    assert!(default_pools.iter().all(|(name, addresses)| now[name] == *addresses));
    operate(&format!("capi apply MAPPING {ONLY} --yes")).success().says("Nothing to do");

    killed_at_every_step("rollback");
    assert_eq!(specs(), original);
    assert_eq!(edge_and_others().1, others);
    assert!(!allocated().iter().any(|address| within(V4, address) || within(V6, address)));
}

#[test]
fn by_a_zone_on_v1alpha2() {
    in_management_cluster("proxmox-override", || {
        fs::write("v4.txt", format!("10.1.0.10-10.1.0.20 -> {V4}")).unwrap();
        operate(&format!("capi plan v4.txt {ONLY}"))
            .exits(2)
            .says("lose its addresses from fd00:1::10-fd00:1::20");
        operate("capi plan MAPPING --only machinedeployment/egde")
            .exits(2)
            .says("default/edge, default/web");
        operate(&format!("capi plan MAPPING {ONLY}")).success().says("network/zone");
        both_families_move_and_come_back();

        fs::write("dns.txt", "10.0.0.53 -> 10.9.0.53").unwrap();
        let earlier = made().len();
        killed_at_every_step("capi apply dns.txt --cluster prod");
        assert!(machines().iter().all(|machine| machine.nameservers == "10.9.0.53"));
        assert_eq!(made()[earlier..], ["prod-cp", "edge", "edge", "web"]);
    });
}

#[test]
fn by_the_default_devices_pools_on_v1alpha1() {
    in_management_cluster("proxmox-override-v1alpha1", || {
        both_families_move_and_come_back();

        fs::write("v6.txt", format!("fd00:1::10-fd00:1::20 -> {V6}")).unwrap();
        operate(&format!("capi plan v6.txt {ONLY}")).success().says("network/default/ipv6PoolRef");
        killed_at_every_step(&format!("capi apply v6.txt {ONLY}"));
        for Machine { addresses, .. } in edge_and_others().0 {
            assert!(
                matches!(&addresses[..], [v4, v6] if within("10.1.0.10-10.1.0.20", v4) && within(V6, v6))
            );
        }
    });
}
