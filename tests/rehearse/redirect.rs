//! Moves that get another destination on the way, and two in which no address changes.

use std::fs;

use crate::rescue::assert_whole;
use crate::support::{Lab, eventually, in_lab, variant};
use crate::{Evidence, NEW};

const TRUE: [&str; 4] = ["192.168.20.1", "192.168.20.2", "192.168.20.3", "192.168.20.11"];

/// A built-in scenario with a third network.
fn with_true_network(name: &str, site: &str) -> tempfile::TempDir {
    let folder = variant(name, "keys: 100");
    let file = folder.path().join("scenario.yaml");
    let network = format!(
        "  - {{subnet: 192.168.20.0/24, gateway: 192.168.20.254, operator: 192.168.20.50, site: {site}}}\nnodes:"
    );
    fs::write(&file, fs::read_to_string(&file).unwrap().replace("nodes:", &network)).unwrap();
    folder
}

fn write_true_mapping(lab: &Lab) {
    fs::write(
        "true.yaml",
        fs::read_to_string(&lab.mapping).unwrap().replace("192.168.10.", "192.168.20."),
    )
    .unwrap();
}

#[track_caller]
fn assert_arrived(lab: &Lab) {
    assert_whole(lab, &TRUE[..3], 100);
    let held = lab.audit().addresses.into_values().flatten().map(|net| net.addr().to_string());
    assert_eq!(Vec::from_iter(held), TRUE);
    assert!(TRUE.iter().all(|node| !lab.config(node).contains("192.168.10.")));
    lab.talosctl(&["version"]).success();
}

#[test]
fn the_site_lacks_the_subnet_that_the_machines_were_given() {
    for strategy in ["scale-down", "together"] {
        in_lab(with_true_network("carry", "new").path(), |lab| {
            lab.reip(&["apply", &lab.mapping, "--carry", "--strategy", strategy, "--yes"]).exits(3);
            lab.world(&["carry"]);
            lab.world(&["fault", "no-gateway", "--address", "192.168.10.254"]);
            write_true_mapping(lab);
            lab.reip(&["apply", "true.yaml"]).exits(2).says("`reip resume MAPPING`");
            lab.reip(&["resume", "true.yaml"]).exits(2).says("ip address add 192.168.10.253/24");

            // The lab's operator has such an address.
            lab.world(&["power", "on", "cp1", "cp2", "cp3", "w1"]);
            NEW.iter().for_each(|node| {
                eventually("it answers", || lab.talosctl_at(node, &["version"]).ok())
            });
            fs::write("wrong.yaml", "192.168.10.0/24: 192.168.20.0/24").unwrap();
            lab.reip(&["resume", "wrong.yaml", "--yes"])
                .exits(2)
                .says("original addresses on the left");
            lab.reip(&["resume", "true.yaml", "--yes"])
                .exits(3)
                .says("the rest of the move can be planned");
            lab.reip(&["resume", "--yes"]).success();
            assert_arrived(lab);
        });
    }
}

#[test]
fn a_move_of_leased_nodes_that_is_half_done() {
    in_lab(with_true_network("dhcp", "old").path(), |lab| {
        let hold = lab.hold(&["before", "--call", "reboot", "--node", "cp1"]);
        let mut reip = lab.spawn_reip(&["apply", &lab.mapping, "--yes"]);
        hold.wait_on(&mut reip).unwrap();
        reip.kill();
        eventually("cp3 has joined", || {
            lab.members(NEW[0]).iter().filter(|own| !own.is_learner).count() == 3
        });
        write_true_mapping(lab);
        lab.reip(&["resume", "true.yaml", "--yes"]).success();
        assert_arrived(lab);
        assert_eq!(lab.members(TRUE[0])[0].name, "talos-192-168-1-101");
    });
}

#[test]
fn etcd_moves_to_a_network_that_the_nodes_have() {
    let folder = variant("three-nodes", "keys: 100");
    let file = folder.path().join("scenario.yaml");
    let mut scenario = fs::read_to_string(&file).unwrap();
    for (host, second) in (101..).zip(NEW) {
        scenario = scenario.replace(&format!(".{host}/24]"), &format!(".{host}/24, {second}/24]"));
    }
    fs::write(file, scenario).unwrap();
    in_lab(folder.path(), |lab| {
        fs::write("etcd.yaml", "cluster: {etcd: {advertisedSubnets: [192.168.10.0/24]}}").unwrap();
        fs::write("mapping.yaml", "patches: {cp1: etcd.yaml, cp2: etcd.yaml, cp3: etcd.yaml}")
            .unwrap();
        lab.reip(&["apply", "mapping.yaml", "--yes"]).success();
        assert_whole(lab, &NEW, 100);
    });
}

#[test]
fn leases_become_static_where_they_are() {
    in_lab(variant("dhcp", "keys: 100").path(), |lab| {
        let old = ["192.168.1.101", "192.168.1.102", "192.168.1.103", "192.168.1.111"];
        fs::write("pin.yaml", "dhcp: pin").unwrap();
        lab.reip(&["apply", "pin.yaml", "-n", &old.join(","), "--yes"]).success();
        lab.world(&["lease", "cp1", "192.168.1.200/24"]);
        lab.world(&["lease", "w1", "192.168.1.201/24"]);
        lab.power_cycle(&old);
        assert_whole(lab, &old[..3], 100);
    });
}
