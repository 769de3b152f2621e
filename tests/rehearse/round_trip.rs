//! `reip rehearse --on`, with the lab as the real cluster.

use std::fs;

use crate::Evidence;
use crate::support::in_lab;
use crate::twin::condition;

#[test]
fn a_lab_cluster_is_moved_and_has_its_configs_back() {
    in_lab("three-nodes", |lab| {
        let old = ["192.168.1.101", "192.168.1.102", "192.168.1.103", "192.168.1.111"];
        lab.world(&["seed", "20"]);
        let (before, configs) = (condition(lab), old.map(|address| lab.config(address)));
        let (keys, talosconfig) = (lab.keys(old[0]), fs::read_to_string(&lab.talosconfig).unwrap());

        let on = |more: &[&str]| lab.reip(&[&["rehearse", &lab.mapping], more].concat());
        on(&["--yes", "--on"]).exits(2).says("a value is required");
        on(&["--yes", "--on", ""]).exits(2).says("has no context \"\"");
        on(&["--yes", "--on", "staging"]).exits(2).says("has no context \"staging\"");
        on(&["--on", "lab"]).exits(2).says("leads to cluster lab").says("Pass --yes");
        assert_eq!((condition(lab), lab.changing_calls()), (before, 0));

        // No command may need the current context.
        let talosconfig = talosconfig.replace("context: lab", "context: production");
        fs::write("talosconfig", &talosconfig).unwrap();
        on(&["--on=lab", "--talosconfig=talosconfig", "--yes", "--report=trip.md"])
            .success()
            .says("apply, verify, rollback")
            .says("4 nodes, byte for byte");

        assert!(lab.log().contains("w1: addresses: [192.168.10.11/24]"), "{}", lab.log());
        assert_eq!(old.map(|address| lab.config(address)), configs);
        lab.assert_voters(&old[..3]);
        assert_eq!(lab.keys(old[2]), keys);
        assert_eq!(fs::read_to_string("talosconfig").unwrap(), talosconfig);
        assert!(!fs::exists("reip-state.json").unwrap());
        assert!(fs::read_to_string("trip.md").unwrap().contains("context lab"));
    });
}
