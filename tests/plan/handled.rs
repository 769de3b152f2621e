//! What the planner sees to by itself, and need not refuse.

use reip::config::{MachineType, Protocol};
use reip::talos_move::inventory::Origin;
use reip::talos_move::plan::Strategy;
use reip::talos_move::runbook::{ConfigStage, Step, Task};

use crate::site::*;

const STRATEGIES: [Strategy; 3] = [Strategy::ScaleDown, Strategy::Rolling, Strategy::Together];
const BLOCK: &str = "apiVersion: v1alpha1\nkind: NetworkDefaultActionConfig\ningress: block\n";
const PORTS: &str = "2379-2380, 6443, 10250, 50000-50001";

#[test]
fn a_hostname_that_follows_the_address_is_pinned_before_anything_moves() {
    let named = |name: &'static str, origin| {
        let site = site().edited("w1", "    hostname: w1\n", "").seen("w1", |node| {
            (node.name, node.hostname.value, node.hostname.origin) =
                (name.into(), name.into(), origin);
        });
        site.ready(MOVE)
    };
    for (name, origin) in [("talos-192-168-1-111", Origin::Default), ("leased", Origin::Dhcp)] {
        let ready = named(name, origin);
        assert_eq!(
            ready.steps()[2],
            &Step::Configure { node: name.into(), config: ConfigStage::FirewallOpen }
        );
        for stage in [ConfigStage::FirewallOpen, ConfigStage::Moved, ConfigStage::Final] {
            assert_eq!(ready.config(name, stage).settings().hostname.as_deref(), Some(name));
        }
    }
    let stable = named("talos-3k9-x2f", Origin::Default);
    assert_eq!(stable.config("talos-3k9-x2f", ConfigStage::Final).settings().hostname, None);
}

#[test]
fn an_init_node_is_a_control_plane_before_it_leaves_and_for_good() {
    let site = site().edited("cp3", "controlplane", "init");
    let kind = |ready: &Ready, stage| ready.config("cp3", stage).settings().machine_type;
    let ready = site.ready(MOVE);
    for stage in
        [ConfigStage::NotInit, ConfigStage::EtcdStopped, ConfigStage::Moved, ConfigStage::Final]
    {
        assert_eq!(kind(&ready, stage), Some(MachineType::ControlPlane), "{stage}");
    }
    let worker_only = site.ready("192.168.1.111: 192.168.1.112");
    assert_eq!(kind(&worker_only, ConfigStage::Final), Some(MachineType::Init));
}

/// Every config between the first and the last admits both addresses of every node; all have one
/// before any address changes, and keep one until the last node has moved.
#[track_caller]
fn assert_open_throughout(ready: &Ready, nodes: &[u8]) {
    let is_between =
        |stage: &ConfigStage| ![ConfigStage::Original, ConfigStage::Final].contains(stage);
    for ((node, stage), config) in ready.0.configs.iter().filter(|(key, _)| is_between(&key.1)) {
        for source in nodes.iter().flat_map(|host| [old(*host), new(*host)]) {
            for port in [2380, 10250, 50001] {
                let allows = config.settings().firewall.allows(source, Protocol::Tcp, port);
                assert!(allows, "{node}, {stage}: {source} to {port}");
            }
        }
    }
    let stage = |step: &&Step| match step {
        Step::Configure { config: ConfigStage::FirewallOpen, .. } => Some(0),
        Step::Try { config: ConfigStage::Final, .. } => Some(2),
        Step::Try { .. } => Some(1),
        _ => step.reboots().then_some(1),
    };
    assert!(ready.steps().iter().filter_map(stage).is_sorted(), "{:#?}", ready.steps());
}

fn admits(ready: &Ready, stage: ConfigStage, source: std::net::IpAddr) -> bool {
    ready.config("cp2", stage).settings().firewall.allows(source, Protocol::Tcp, 50001)
}

#[test]
fn firewalls_are_widened_first_and_narrowed_last() {
    let cluster = rule("cluster", PORTS, "{subnet: 192.168.1.0/24, except: 192.168.1.1/32}");
    for strategy in STRATEGIES {
        let site = site().configured("", &format!("{BLOCK}{cluster}"));
        let ready = site.with(|site| site.options.strategy = strategy).ready(MOVE);
        assert_open_throughout(&ready, &[101, 102, 103, 111, 250]);
        assert_eq!(
            ready
                .nodes(|step| matches!(
                    step,
                    Step::Configure { config: ConfigStage::FirewallOpen, .. }
                ))
                .len(),
            4
        );
        assert_eq!(
            ready.nodes(|step| matches!(step, Step::Try { config: ConfigStage::Final, .. })).len(),
            4
        );
        assert!(
            !admits(&ready, ConfigStage::Moved, old(1))
                && !admits(&ready, ConfigStage::Moved, new(1))
        );
        assert!(!admits(&ready, ConfigStage::Final, old(101)));
    }
}

#[test]
fn a_firewall_stays_open_whatever_a_patch_does_to_its_rules() {
    let before = rule("cluster", PORTS, "{subnet: 192.168.1.0/24}");
    let after = |name| rule(name, PORTS, "{subnet: 192.168.10.0/24}");
    let delete = "apiVersion: v1alpha1\nkind: NetworkRuleConfig\nname: cluster\n$patch: delete\n";
    let cases = [
        (format!("{BLOCK}{before}"), after("cluster")),
        (format!("{BLOCK}{before}"), after("added")),
        (format!("{BLOCK}{before}"), format!("{delete}{}", after("renamed"))),
        (before.clone(), format!("{delete}{}", after("renamed"))),
        (before, delete.into()),
        ("machine: {}".into(), format!("{BLOCK}{}", after("brought"))),
    ];
    for (firewall, patch) in cases {
        let ready = site().configured("cp2", &firewall).patching("cp2", &patch).ready(ONE_BY_ONE);
        assert_open_throughout(&ready, &[101, 102, 103, 111]);
    }
}

#[test]
fn a_firewall_admits_the_spare_address_only_during_the_move() {
    let nodes = [101, 102, 103, 111, 112].map(|host| format!("{{subnet: 192.168.1.{host}/32}}"));
    let site = with_workers(2).configured("", &rule("trustd", "50001", &nodes.join(", ")));
    let site = site.with(|site| site.options.spare = Some(old(50)));
    let ready = site.ready("192.168.1.111: 192.168.1.112\n192.168.1.112: 192.168.1.111");
    assert!(admits(&ready, ConfigStage::FirewallOpen, old(50)));
    assert!(!admits(&ready, ConfigStage::FirewallOpen, old(51)));
    assert!(!admits(&ready, ConfigStage::Final, old(50)));
    let aside = &ready.config("w2", ConfigStage::SpareAddress).settings().firewall;
    assert!(aside.allows(old(112), Protocol::Tcp, 50001));
}

#[test]
fn a_lease_becomes_a_static_address_with_all_that_came_with_it() {
    let site = site().on_dhcp("w1").seen("w1", |node| {
        node.time_servers.value = vec!["192.168.1.2".parse().unwrap()];
        node.time_servers.origin = Origin::Dhcp;
    });
    let ready = site.ready(MOVE);
    let settings = ready.config("w1", ConfigStage::Final).settings();
    let link = &settings.links[0];
    assert_eq!((link.addresses[0].to_string(), link.dhcp), ("192.168.10.111/24".into(), false));
    assert_eq!(link.routes[0].gateway, Some(new(1)));
    assert_eq!((settings.nameservers[0], settings.ntp[0].address()), (new(1), Some(new(2))));
    assert!(!ready.steps().iter().any(|step| matches!(step, Step::Operator { .. })));
}

#[test]
fn a_lease_that_is_kept_pauses_the_move_before_the_first_reboot() {
    let ready = site().on_dhcp("").ready(&format!("{MOVE}\ndhcp: keep"));
    let steps = ready.steps();
    let first = steps.iter().find(|step| step.reboots() || matches!(step, Step::Operator { .. }));
    let leases = [("cp1", 101), ("cp2", 102), ("cp3", 103), ("w1", 111)];
    let leases = leases.map(|(node, host)| (node.into(), new(host))).into();
    assert_eq!(first, Some(&&Step::Operator { tasks: vec![Task::Reserve { leases }] }));
    assert_eq!(ready.config("cp1", ConfigStage::Final).settings().links, []);
}

#[test]
fn no_member_leaves_where_no_etcd_address_changes() {
    let mappings = [
        "192.168.1.111: 192.168.1.112",
        "192.168.1.0/24: 192.168.0.0/23",
        "192.168.1.1: 192.168.1.254",
        "192.168.1.100: 192.168.1.99",
    ];
    for (mapping, strategy) in
        mappings.iter().flat_map(|mapping| STRATEGIES.map(|way| (mapping, way)))
    {
        let ready = site().with_vip().with(|site| site.options.strategy = strategy).ready(mapping);
        let takes_out = |step: &Step| {
            matches!(step, Step::Leave { .. } | Step::Join { .. } | Step::RebootAlone { .. })
        };
        assert_eq!(ready.nodes(takes_out), [""; 0], "{mapping}");
    }
}

#[test]
fn a_node_a_vip_or_a_gateway_is_never_assumed_wherever_it_is_named() {
    let sans = "machine: {certSANs: [192.168.1.1, 192.168.1.9, 192.168.1.100, 192.168.1.103]}";
    let plan = site().with_vip().configured("w1", sans).plan(MOVE);
    let changes = plan.targets.iter().flat_map(|target| &target.changes);
    let assumed: Vec<_> =
        changes.filter(|change| change.assumed).map(|change| &change.old).collect();
    assert_eq!(assumed, ["192.168.1.9"]);
}

#[test]
fn a_finished_mapping_leaves_nothing_to_do() {
    let servers =
        "machine: {network: {nameservers: [192.168.1.53]}, time: {servers: [192.168.1.10]}}";
    let site = site().with_vip().configured("", servers);
    let appending = "machine: {certSANs: [k8s.test]}";
    let everything = format!(
        "{MOVE}\n192.168.1.101: 192.168.10.11\n192.168.1.10: keep\n\
         nameservers: [9.9.9.9]\nendpoint: https://192.168.10.100:6443"
    );
    let cases = [
        (site.clone(), MOVE),
        (site.clone(), "192.168.1.0/24: 192.168.0.0/23"),
        (site.clone(), &everything),
        (site.clone().on_dhcp("w1"), MOVE),
        (site.clone().patching("cp2", appending).patching("192.168.1.111", appending), MOVE),
        (site.clone().patching("w1", &relink("eth1", "192.168.10.111/24")), MOVE),
    ];
    for (site, mapping) in cases {
        let again = site.after(mapping).plan(mapping);
        assert_eq!(again.findings, [], "{mapping} {:?}", site.patches);
        assert!(again.work.is_none(), "{mapping} {:?}", site.patches);
        assert!(again.targets.iter().all(|target| target.pins.is_empty()));
    }
    // A patch that is not in force is work, even where the addresses are done.
    let ready = site.after(MOVE).patching("w1", appending).ready(MOVE);
    assert!(ready.config("w1", ConfigStage::Final).text().contains("k8s.test"));
}

#[test]
fn a_pinned_lease_keeps_an_unusual_mtu_and_metric() {
    let plain = site().on_dhcp("w1");
    let unusual = plain.clone().seen("w1", |node| {
        (node.leases[0].mtu, node.other_routes[0].metric) = (Some(1450), 2048);
    });
    let kept = |site: Site| {
        let ready = site.ready(MOVE);
        ["mtu: 1450", "metric: 2048", "mtu"]
            .map(|it| ready.config("w1", ConfigStage::Final).text().contains(it))
    };
    assert_eq!([kept(unusual), kept(plain)], [[true; 3], [false; 3]]);
}
