//! Clusters whose network has changed under them, rescued as their operators would.

mod random;

use std::collections::BTreeSet;
use std::fs;

use crate::rescue::assert_whole;
use crate::support::{Lab, Output, eventually, in_lab, variant};
use crate::{Evidence, NEW};

const OLD: [&str; 3] = ["192.168.1.101", "192.168.1.102", "192.168.1.103"];
const OLD_NAMES: [&str; 3] = ["talos-192-168-1-101", "talos-192-168-1-102", "talos-192-168-1-103"];
const NODES: [&str; 4] = ["cp1", "cp2", "cp3", "w1"];

fn next(output: &Output) -> &str {
    let line = output.stderr.lines().rev().find_map(|line| line.strip_prefix("Next: "));
    line.unwrap_or_else(|| panic!("it names no next step: {output}"))
}

fn lease(lab: &Lab, addresses: &[&str]) {
    for (node, address) in NODES.iter().zip(addresses) {
        lab.world(&["lease", node, &format!("{address}/24")]);
    }
}

/// Every key is there, nothing is erased, and each node has its one address and no other.
#[track_caller]
fn assert_rescued(lab: &Lab, members: &[&str], workers: &[&str]) {
    let mut by_name = members.to_vec();
    by_name.sort_by_cached_key(|member| hostname(lab, member));
    assert_whole(lab, &by_name, 100);
    let held = lab.audit().addresses.into_values().flatten().map(|net| net.addr().to_string());
    assert_eq!(Vec::from_iter(held), [members, workers].concat());
}

fn names(lab: &Lab, member: &str) -> Vec<String> {
    lab.members(member).into_iter().map(|member| member.name).collect()
}

fn hostname(lab: &Lab, address: &str) -> String {
    lab.talosctl_at(address, &["get", "hostname", "-o", "jsonpath={.spec.hostname}"])
        .stdout
        .trim()
        .into()
}

#[test]
fn nodes_are_found_in_a_subnet_and_get_their_names_back() {
    in_lab(variant("dhcp", "keys: 100").path(), |lab| {
        let new = ["192.168.10.57", "192.168.10.23", "192.168.10.140", "192.168.10.88"];
        lease(lab, &new);
        lab.world(&["fault", "foreign-talos", "--address", "192.168.10.99"]);
        lab.power_cycle(&new[..3]);

        let lost = lab.reip(&["rescue"]).exits(2);
        assert!(next(&lost).contains("`reip rescue -n 192.168.1.0/24,192.168.10.0/24`"), "{lost}");
        lab.reip(&["rescue", "-n", "192.168.0.0/16"]).exits(2).says("4,096 addresses");
        let search = ["rescue", "-n", "192.168.10.0/24,192.168.10.88"];
        fs::write("swapped", format!("{} -> {}\n{} -> {}\n", OLD[0], new[1], OLD[1], new[0]))
            .unwrap();
        lab.reip(&[&search[..], &["swapped", "--dry-run"]].concat())
            .exits(2)
            .says("192.168.1.101: 192.168.10.57");

        // The worker has booted with no control plane at its endpoint, so it has no API.
        let rescued = lab.reip(&[&search[..], &["--yes"]].concat()).exits(3);
        assert!(next(&rescued).contains("192.168.1.101/32 via 192.168.10.23"), "{rescued}");
        let found = "open at 4 addresses. Nodes with this cluster's certificate: \
                     192.168.10.23, 192.168.10.57, 192.168.10.140.";
        rescued.says(found).says("done for all nodes but 192.168.10.88");
        assert_rescued(lab, &new[..3], &new[3..]);
        assert_eq!(names(lab, new[0]), OLD_NAMES);
        assert_eq!(hostname(lab, new[1]), OLD_NAMES[1]);
        lab.reip(&[&search[..], &["--fenced", new[3]]].concat()).success().says("Nothing to do");
    });
}

#[test]
fn leases_that_were_reshuffled() {
    in_lab(variant("dhcp", "keys: 100\ndiscovery: true").path(), |lab| {
        let new = [OLD[1], OLD[2], "192.168.1.111", OLD[0]];
        lease(lab, &new);
        lab.power_cycle(&new);
        let search = ["rescue", "-n", "192.168.1.0/24", "--yes"];
        lab.reip(&search).exits(2).says("`OLD-ADDRESS: 192.168.1.101`");
        fs::write("mapping", "192.168.1.111: 192.168.1.101").unwrap();
        lab.reip(&[&search[..], &["mapping"]].concat()).success();
        assert_rescued(lab, &new[..3], &new[3..]);
        assert_eq!(names(lab, new[0]), OLD_NAMES);
        assert_eq!(hostname(lab, new[3]), "talos-192-168-1-111");
    });
}

/// Both still reach cp1, so etcd has quorum, but it refuses either one's new address.
#[test]
fn two_members_that_swapped_leases_stay_members() {
    in_lab(variant("dhcp", "keys: 100\ndiscovery: true").path(), |lab| {
        let ids = || BTreeSet::from_iter(lab.members(OLD[0]).into_iter().map(|member| member.id));
        let (before, new) = (ids(), [OLD[0], OLD[2], OLD[1], "192.168.1.111"]);
        lease(lab, &new);
        lab.power_cycle(&new);
        eventually("etcd has quorum", || lab.log().matches("cp1: ready").count() == 2);
        lab.reip(&["rescue", "--yes"]).success();
        assert_rescued(lab, &new[..3], &new[3..]);
        assert_eq!(ids(), before);
        assert_eq!(Vec::from_iter(new[..3].iter().map(|node| hostname(lab, node))), OLD_NAMES);
    });
}

#[test]
fn swapped_members_are_left_whole_until_port_2379_is_open() {
    in_lab(variant("dhcp", "keys: 100\ndiscovery: true").path(), |lab| {
        let ids = || BTreeSet::from_iter(lab.members(OLD[0]).into_iter().map(|member| member.id));
        let (before, new) = (ids(), [OLD[0], OLD[2], OLD[1], "192.168.1.111"]);
        lease(lab, &new);
        lab.power_cycle(&new);
        eventually("etcd has quorum", || lab.log().matches("cp1: ready").count() == 2);
        lab.world(&["fault", "etcd-port-closed"]);
        let stopped = lab.reip(&["rescue", "--yes"]).exits(1).says("it still lists member");
        assert!(next(&stopped).contains("Open port 2379"), "{stopped}");

        lab.world(&["repair"]);
        assert_eq!(ids(), before);
        lab.reip(&["resume", "--yes"]).success();
        assert_rescued(lab, &new[..3], &new[3..]);
        assert_eq!(ids(), before);
    });
}

#[test]
fn a_dead_router_is_named_and_no_rebuild_is_begun() {
    let scenario = variant("three-nodes", "keys: 100\noutside: {servers: [192.168.1.254]}");
    in_lab(scenario.path(), |lab| {
        lab.world(&["fault", "no-gateway", "--address", "192.168.1.1"]);
        lab.power_cycle(&OLD);
        let refused =
            lab.reip(&["rescue", "--rebuild", "--yes"]).exits(2).says("cannot set its clock");
        assert!(next(&refused).contains("`192.168.1.1: NEW-ADDRESS`"), "{refused}");
        assert!(!lab.log().contains("call Apply"));

        fs::write("mapping", "192.168.1.1: 192.168.1.254").unwrap();
        let rescue = ["rescue", "mapping", "-n", "192.168.1.111", "--yes"];
        lab.reip(&rescue).exits(3).says("192.168.1.111 did not answer");
        assert!(!lab.log().contains("call Reboot"));
        // Now that trustd runs, the worker gets its certificate.
        eventually("the worker answers", || lab.talosctl_at("192.168.1.111", &["version"]).ok());
        lab.reip(&rescue).success();
        assert!(lab.config("192.168.1.111").contains("gateway: 192.168.1.254"));
        assert_rescued(lab, &OLD, &["192.168.1.111"]);
    });
}

#[test]
fn a_dead_router_whose_successor_has_another_subnet() {
    in_lab(variant("three-nodes", "keys: 100").path(), |lab| {
        lab.world(&["fault", "no-gateway", "--address", "192.168.1.1"]);
        lab.world(&["power", "off", "w1"]);
        for state in ["off", "on"] {
            lab.world(&["power", state, "cp1", "cp2", "cp3"]);
        }
        OLD.iter()
            .for_each(|node| eventually("it answers", || lab.talosctl_at(node, &["version"]).ok()));
        lab.reip(&["rescue", &lab.mapping, "--yes"]).success();
        assert_rescued(lab, &NEW, &[]);
    });
}

fn sole_control_plane() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let scenario = "version: 1
networks: [{subnet: 192.168.1.0/24, gateway: 192.168.1.1, operator: 192.168.1.50}]
nodes:
  - {name: cp1, role: controlplane, addresses: [192.168.1.30/24], source: dhcp}
  - name: w1
    role: worker
    addresses: [192.168.1.40/24]
    source: dhcp
    config: [{machine: {kubelet: {nodeIP: {validSubnets: [192.168.1.40/32]}}}}]
keys: 100
kubernetes: {}
";
    fs::write(folder.path().join("scenario.yaml"), scenario).unwrap();
    fs::write(folder.path().join("mapping.yaml"), "192.168.1.30: 192.168.1.31").unwrap();
    folder
}

fn reboot_at(lab: &Lab, node: &str, address: &str) {
    lab.world(&["lease", node, &format!("{address}/24")]);
    ["off", "on"].iter().for_each(|state| lab.world(&["power", state, node]));
    eventually("it answers", || lab.talosctl_at(address, &["version"]).ok());
}

fn assert_ready(lab: &Lab, addresses: &str) {
    let columns = "jsonpath={range .items[*]}{.status.addresses[0].address} {.status.conditions[?(@.type=='Ready')].status} {end}";
    eventually("the Nodes are Ready", || {
        lab.kubectl(&["get", "nodes", "-o", columns]).stdout.trim() == addresses
    });
}

#[test]
fn nodes_that_have_moved_while_the_configs_have_not() {
    in_lab(sole_control_plane().path(), |lab| {
        reboot_at(lab, "cp1", "192.168.1.31");
        eventually("Talos corrects the peer URL", || {
            lab.members("192.168.1.31")[0].peer_urls[0].contains(".31:")
        });
        let search = ["rescue", "-n", "192.168.1.0/24", "--yes"];
        lab.reip(&search).success();
        assert!(lab.config("192.168.1.40").contains("endpoint: https://192.168.1.31:6443"));
        assert_ready(lab, "192.168.1.31 True 192.168.1.40 True");

        reboot_at(lab, "w1", "192.168.1.41");
        let rescued = lab.reip(&search).success().says("validSubnets match none");
        assert!(!rescued.stdout.contains("the CNI still uses"), "{rescued}");
        assert_ready(lab, "192.168.1.31 True 192.168.1.41 True");

        // A planned move takes such a pair as done, too.
        reboot_at(lab, "cp1", "192.168.1.32");
        eventually("Talos corrects the peer URL", || {
            lab.members("192.168.1.32")[0].peer_urls[0].contains(".32:")
        });
        fs::write("again", "192.168.1.31: 192.168.1.32").unwrap();
        lab.reip(&["apply", "again", "--yes"]).success().says("is at 192.168.1.32 already");
        assert_ready(lab, "192.168.1.32 True 192.168.1.41 True");
        assert_rescued(lab, &["192.168.1.32"], &["192.168.1.41"]);
    });
}
