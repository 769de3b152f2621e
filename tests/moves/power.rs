//! The whole site loses its power.

use std::collections::BTreeSet;

use reip::talos_move::runbook::Runbook;

use crate::kills::kill_at;
use crate::support::{Lab, in_lab, kill_when};
use crate::witness::{Witness, unattended};

fn cut_power(lab: &Lab) {
    for state in ["off", "on"] {
        lab.world(&["power", state, "cp1", "cp2", "cp3", "w1"]);
    }
}

#[test]
fn at_every_step() {
    in_lab("three-nodes", |lab| {
        let (witness, mut seen) = (Witness::new(lab), BTreeSet::new());
        let mut command = vec!["apply", &lab.mapping];
        while kill_when::<Runbook>(&command, |event| {
            event["event"] == "step" && seen.insert(event["step"].as_u64())
        }) {
            cut_power(lab);
            command = vec!["resume"];
        }
        assert!(seen.len() >= 30, "{seen:?}");
        witness.confirms_the_move();
    });
}

/// etcd notes that a change is committed only with its next write to disk.
#[test]
fn before_etcd_has_saved_the_last_removal() {
    in_lab("three-nodes", |lab| {
        let witness = Witness::new(lab);
        kill_at(lab, &["after", "--node", "cp3", "--call", "EtcdLeaveCluster"]).unwrap();
        cut_power(lab);
        unattended(lab, &["resume"]).success().says("making etcd on cp1 start as the only member");
        witness.confirms_the_move();
        let etcd = lab.talosctl_at("192.168.10.1", &["processes"]).success();
        assert!(!etcd.says("--name=cp1").stdout.contains("force-new-cluster"));
    });
}
