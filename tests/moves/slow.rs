//! A slow answer is not a fact.

use crate::support::{eventually, in_lab, reip, run, variant};
use crate::witness::{Witness, apply};

#[test]
fn a_node_that_answers_late_is_planned_and_verified_as_healthy() {
    // The delay is in real seconds, so reip needs its real deadlines.
    let patient = |args: &[&str]| run(reip().env_remove("REIP_TIME_SCALE").args(args));
    in_lab("single-node", |lab| {
        let witness = Witness::new(lab);
        lab.world(&["slow", "cp1", "5.5"]);
        patient(&["plan", &lab.mapping]).success();
        lab.world(&["slow", "cp1", "0"]);
        apply(lab).success();
        lab.world(&["slow", "cp1", "5.5"]);
        patient(&["verify"]).success().says("etcd is the same cluster (cluster ID");
        lab.world(&["slow", "cp1", "0"]);
        witness.confirms_the_move();
    });
}

#[test]
fn an_api_server_that_is_restarting_is_waited_for() {
    in_lab(variant("single-node", "kubernetes: {}").path(), |lab| {
        lab.world(&["restart-api", "25"]);
        eventually("it is down", || !lab.kubectl(&["get", "nodes", "--request-timeout=2s"]).ok());
        let without = lab.reip(&["plan", &lab.mapping, "--without-kubernetes"]).success();
        assert!(!without.stdout.contains("Update Kubernetes"), "{without}");
        apply(lab)
            .success()
            .says("Waiting up to two minutes for Kubernetes")
            .says("Update Kubernetes");
        lab.kubectl(&["get", "nodes"]).success();
    });
}
