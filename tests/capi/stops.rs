//! A run that meets trouble on its way stops, and is then resumed or rolled back. All of it is
//! killed at every step.

use std::fs;

use serde_json::{Value, json};

use crate::killing::{killed_at_every_step, killed_until_it_stops, killed_until_stuck};
use crate::lab::*;
use crate::support::eventually;

const SMALL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/capi/small");
const NEW: &str = "10.129.241.90-10.129.241.93";
const APPLY: &str = "capi apply MAPPING";
const TEST: &str = "test -n test";

/// The owner's machine in the new range, once that has booted.
fn newcomer(owner: &str) -> Option<String> {
    let is_new = |machine: &Machine| machine.addresses.iter().any(|address| within(NEW, address));
    let mut all = machines().into_iter();
    all.find(|machine| machine.name.starts_with(owner) && is_new(machine)).map(|it| it.name)
}

#[track_caller]
fn stuck_on(command: &str, owner: &str) {
    let why = format!("/{owner} to be healthy: machine {owner}-");
    killed_until_stuck(command, &why, || newcomer(owner).is_some())
        .says("has no node")
        .says("`reip rollback`");
}

fn pause(cluster: &str, paused: Option<bool>) {
    patch(&format!("cluster {cluster}"), &json!({"spec": {"paused": paused}})).success();
}

fn put_under_a_class(label: Option<&str>) {
    let owned = json!({"metadata": {"labels": {"topology.cluster.x-k8s.io/owned": label}}});
    patch("machinedeployment web", &owned).success();
}

/// Gets a run past its preflight, and has it stop at its first write.
fn begin() {
    let webhook = |fault| json!({"metadata": {"annotations": {"lab.reip/webhook": fault}}});
    patch("globalinclusterippool nodes", &webhook(Some("deny"))).success();
    killed_until_it_stops(APPLY).exits(1).says("denied the request: not now");
    patch("globalinclusterippool nodes", &webhook(None)).success();
}

/// Others claim the whole new range.
fn exhaust_the_pool() {
    let claim = |number| {
        json!({
            "apiVersion": "ipam.cluster.x-k8s.io/v1beta1", "kind": "IPAddressClaim",
            "metadata": {"name": format!("other-{number}"), "labels": {"other": ""}},
            "spec": {"poolRef": {"apiGroup": "ipam.cluster.x-k8s.io", "kind": "GlobalInClusterIPPool", "name": "nodes"}},
        })
    };
    let claims: Vec<Value> = (0..4).map(claim).collect();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": claims});
    fs::write("claims.json", list.to_string()).unwrap();
    kubectl("create --validate=false -f claims.json").success();
    eventually("they have it", || allocated().iter().filter(|it| within(NEW, it)).count() == 4);
}

#[test]
fn a_move_is_resumed_after_each_stop() {
    in_management_cluster(SMALL, || {
        begin();
        pause("prod", Some(true));
        killed_until_it_stops("resume").exits(1).says("Cluster default/prod was paused by someone");
        exhaust_the_pool();
        pause("prod", None);
        killed_until_stuck("resume", "nodes, which is exhausted", || true).says("Free an address");

        cut_off("prod", Some(NEW));
        kubectl("delete ipaddressclaims -l other").success();
        stuck_on("resume", "prod-cp");
        operate("status").success().says("new, has no node").says("holds 3 addresses");
        operate("verify").exits(1);

        put_under_a_class(Some(""));
        cut_off("prod", None);
        killed_until_it_stops("resume").exits(1).says("web has come under a ClusterClass");

        // The next cluster is unhealthy by the time that its turn comes.
        put_under_a_class(None);
        let halt = |value| json!({"metadata": {"annotations": {"cluster.x-k8s.io/paused": value}}});
        let machine =
            machines().into_iter().find(|it| it.name.starts_with("test-cp")).unwrap().name;
        patch(&format!("machine {machine} -n test"), &halt(Some(""))).success();
        patch(
            &format!("machine {machine} -n test --subresource=status"),
            &json!({"status": {"nodeRef": null}}),
        )
        .success();
        killed_until_stuck("resume", &format!("machine {machine} has no node"), || true);
        assert_eq!(made(), ["prod-cp", "web"]);

        patch(&format!("machine {machine} -n test"), &halt(None)).success();
        killed_at_every_step("resume");
        assert_eq!(pools()["nodes"], json!([NEW]));
        assert_eq!(made(), ["prod-cp", "web", "test-cp"]);
        assert_no_pause_or_finalizer_is_left();
    });
}

#[test]
fn a_move_is_rolled_back_from_each_stop() {
    in_management_cluster(SMALL, || {
        let (original, before) = (specs(), machines());
        let is_back = || {
            assert_eq!(specs(), original);
            assert!(!allocated().iter().any(|address| within(NEW, address)));
            assert_no_pause_or_finalizer_is_left();
        };

        // A cluster in which nothing has moved need not even be unpaused.
        begin();
        pause("prod", Some(true));
        killed_until_it_stops("resume").exits(1).says("was paused by someone else");
        killed_at_every_step("rollback");
        pause("prod", None);
        is_back();
        assert_eq!(machines(), before);

        // Left to itself, kubeadm's control plane would wait for the machine without a node.
        cut_off("prod", Some(NEW));
        stuck_on(APPLY, "prod-cp");
        killed_at_every_step("rollback");
        is_back();
        assert_eq!(machines()[1..], before[1..], "owners that had not begun are left alone");

        // Talos's waits whatever is marked, and reip deletes no machine.
        cut_off("prod", None);
        cut_off(TEST, Some(NEW));
        stuck_on(APPLY, "test-cp");
        let fix = format!("delete machine -n test {}", newcomer("test-cp").unwrap());
        killed_until_stuck("rollback", "its control plane removes no machine", || true).says(&fix);
        kubectl(&fix).success();
        killed_at_every_step("resume");
        is_back();
        assert!(machines().contains(&before[1]), "the Talos machine that never moved is kept");
    });
}
