//! Which member stays, for each sort of cluster endpoint.

use reip::talos_move::runbook::{ConfigStage, Step, Task};

use crate::site::*;

#[track_caller]
fn assert_roles(ready: &Ready, survivor: &str, leaving: &[&str]) {
    assert_eq!(ready.0.runbook.survivor.as_str(), survivor);
    assert_eq!(ready.nodes(|step| matches!(step, Step::Leave { .. })), leaving);
    assert_eq!(ready.nodes(|step| matches!(step, Step::Join { .. })), leaving);
}

#[test]
fn the_member_that_is_the_endpoint_stays() {
    assert_roles(&site().ready(MOVE), "cp1", &["cp2", "cp3"]);
    assert_roles(&site().edited("", "101:6443", "103:6443").ready(MOVE), "cp3", &["cp1", "cp2"]);
}

#[test]
fn so_does_the_one_that_a_hosts_entry_names() {
    let entry =
        "machine: {network: {extraHostEntries: [{ip: 192.168.1.103, aliases: [k8s.test]}]}}";
    let site = site().edited("", "192.168.1.101:", "k8s.test:").configured("", entry);
    assert_roles(&site.ready(MOVE), "cp3", &["cp1", "cp2"]);
}

#[test]
fn behind_a_vip_or_with_discovery_the_leader_stays() {
    assert_roles(&site().with_vip().ready(MOVE), "cp2", &["cp1", "cp3"]);
    let discovered =
        site().seen("", |node| node.endpoints.discovered = [101, 102, 103].map(old).into());
    assert_roles(&discovered.ready(MOVE), "cp2", &["cp1", "cp3"]);
}

#[test]
fn a_name_or_a_load_balancer_is_pointed_at_the_survivor_before_it_moves() {
    for endpoint in ["k8s.test", "10.9.9.9"] {
        let site = site().edited("", "192.168.1.101:", &format!("{endpoint}:")).with_kubernetes();
        let ready = site.ready(MOVE);
        assert_roles(&ready, "cp2", &["cp1", "cp3"]);
        let all = [101, 102, 103].map(new).into();
        let tasks =
            vec![Task::Repoint { endpoint: endpoint.parse().unwrap(), first: new(102), all }];
        let reboot = Step::StartReboot { node: "cp2".into(), config: ConfigStage::Moved };
        let pause = [&Step::Operator { tasks }, &reboot];
        assert!(ready.steps().windows(2).any(|steps| steps == pause), "{:#?}", ready.steps());
    }
}

#[test]
fn control_planes_take_turns_at_booting_what_could_not_be_tried() {
    let is_early = |step: &Step| matches!(step, Step::StartReboot { .. });
    let at_once = |site: Site| site.ready(MOVE).nodes(is_early).join(" ");
    let patch = "machine: {network: {interfaces: [{interface: eth0, mtu: 9000}]}}";
    assert_eq!(at_once(site()), "cp2 cp3 w1");
    assert_eq!(at_once(site().patching("cp3", patch)), "");
    assert_eq!(at_once(site().with_vip()), "cp2 cp1 cp3");
    for node in ["cp2", "cp3"] {
        assert_eq!(at_once(site().with_vip().patching(node, patch)), "");
    }
}

#[test]
fn the_survivor_reboots_last_only_where_the_others_can_join_it_before() {
    let reboots = |site: Site, mapping: &str| site.ready(mapping).nodes(Step::reboots).join(" ");
    assert_eq!(reboots(site(), MOVE), "cp2 cp3 w1 cp1");

    let bound = "cluster: {etcd: {advertisedSubnets: [192.168.1.0/24]}}";
    assert_eq!(reboots(site().configured("cp", bound), MOVE), "cp1 cp2 cp3 w1");
    assert_eq!(reboots(site().with_vip(), MOVE), "cp2 cp1 cp3 w1");
    let taken = "192.168.1.1: keep\n192.168.1.101: 192.168.1.201\n192.168.1.102: 192.168.1.101";
    assert_eq!(reboots(site(), taken), "cp1 cp2 cp3");
}

#[test]
fn members_that_do_not_move_all_stay() {
    assert_roles(&site().with_vip().ready("192.168.1.102: 192.168.1.104"), "cp1", &["cp2"]);
}
