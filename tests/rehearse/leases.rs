//! Nodes that DHCP has given other addresses, and all that still names the old ones.

use std::fs;

use crate::support::{Lab, eventually, in_lab};

/// `cp1` at 192.168.1.61 and `w1` at .140, with a second network that a new router may bring.
fn pair(more: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let scenario = "version: 1
networks:
  - {subnet: 192.168.1.0/24, gateway: 192.168.1.1, operator: 192.168.1.50}
  - {subnet: 192.168.178.0/24, gateway: 192.168.178.1, operator: 192.168.178.20}
nodes:
  - {name: cp1, role: controlplane, addresses: [192.168.1.61/24], source: dhcp}
  - {name: w1, role: worker, addresses: [192.168.1.140/24], source: dhcp}
";
    fs::write(folder.path().join("scenario.yaml"), format!("{scenario}{more}\n")).unwrap();
    fs::write(folder.path().join("mapping.yaml"), "192.168.1.61: 192.168.178.34").unwrap();
    folder
}

const CP1: &str = "192.168.178.34";
const W1: &str = "192.168.178.41";

fn reboot_at(lab: &Lab, node: &str, address: &str) {
    lab.world(&["lease", node, &format!("{address}/24")]);
    ["off", "on"].iter().for_each(|state| lab.world(&["power", state, node]));
}

#[track_caller]
fn assert_endpoint(lab: &Lab, nodes: &[&str], host: &str) {
    for node in nodes {
        assert!(lab.config(node).contains(&format!("endpoint: https://{host}:6443")), "{node}");
    }
}

#[test]
fn a_worker_with_the_certificate_of_its_old_address_is_repaired() {
    in_lab(pair("").path(), |lab| {
        reboot_at(lab, "cp1", CP1);
        lab.world(&["lease", "w1", &format!("{W1}/24"), "--now"]);
        lab.world(&["fault", "foreign-talos", "--address", "192.168.178.42"]);
        eventually("cp1 is back", || lab.log().matches("cp1: ready").count() == 2);
        lab.talosctl_at(W1, &["version"]).exits(1).says("valid for 192.168.1.140");

        lab.reip(&["rescue", &lab.mapping, "-n", "192.168.178.32/28", "--yes"]).success().says(
            &format!("open at 3 addresses. Nodes with this cluster's certificate: {CP1}, {W1}."),
        );
        assert_endpoint(lab, &[CP1, W1], CP1);
        assert!(!lab.log().contains("w1: call Reboot"));
    });
}

#[test]
fn a_control_plane_needs_a_certificate_for_what_was_dialled() {
    in_lab("single-node", |lab| {
        let forward = "add table ip lab; \
            add chain ip lab out { type nat hook output priority -100; }; \
            add rule ip lab out ip daddr 192.168.1.7 dnat to 192.168.1.101";
        crate::support::run(crate::support::tool("nft").arg(forward)).success();
        lab.reip(&["plan", &lab.mapping, "-e", "192.168.1.7", "-n", "192.168.1.7"])
            .exits(2)
            .says("its certificate does not name this address");
    });
}
