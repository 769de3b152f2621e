//! The built-in scenarios. Each is also started, and its configs validated, by a test that moves it.

use reip::lab::Scenario;

use crate::support::in_lab;

#[test]
fn every_built_in_loads_and_says_what_it_is_about() {
    assert!(Scenario::built_in().any(|name| name == "three-nodes"));
    for name in Scenario::built_in() {
        assert!(!Scenario::load(name).unwrap().about.is_empty(), "{name}");
    }
}

#[test]
fn a_lab_starts_healthy_from_configs_that_talos_accepts() {
    in_lab("vip", |lab| {
        assert_eq!(lab.configs().len(), lab.scenario.nodes.len());
        lab.validate_configs();
        for address in lab.scenario.nodes.iter().flat_map(|node| &node.addresses) {
            lab.talosctl_at(&address.addr().to_string(), &["get", "machinestatus", "-o", "yaml"])
                .says("stage: running")
                .says("ready: true");
        }
        let members = lab.members("192.168.1.101");
        assert_eq!(members.len(), lab.scenario.control_planes().count());
        assert!(members.iter().all(|member| !member.is_learner));
    });
}
