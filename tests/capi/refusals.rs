//! What is refused before any change.

use std::fs;

use serde_json::{Value, json};

use crate::lab::*;
use crate::support::eventually;

#[track_caller]
fn refused(arguments: &str, why: &str) {
    operate(&format!("capi apply {arguments} --yes"))
        .exits(2)
        .says(why)
        .says("nothing was changed");
    assert!(!fs::exists("reip-state.json").unwrap());
}

#[test]
fn what_cannot_work_is_refused_before_any_change() {
    in_management_cluster("pool-move", || {
        let (original, before) = (specs(), machines());
        for (to, why) in [
            (
                "10.129.241.90-10.129.241.95",
                "has 6 usable addresses, and GlobalInClusterIPPool nodes needs 7",
            ),
            (
                "10.129.241.5-10.129.241.15",
                "holds 10.129.241.10, the endpoint of Cluster default/prod",
            ),
            ("10.130.0.30-10.130.0.40", "Add `10.129.241.254: NEW_GATEWAY`"),
            ("10.130.0.30-10.130.0.40\n10.129.241.254 -> 10.130.0.1", "--external-endpoint"),
            (
                "10.1.0.15-10.1.0.25",
                "shares 10.1.0.15-10.1.0.20 with InClusterIPPool default/prod-v4-icip",
            ),
        ] {
            fs::write("other.txt", format!("10.129.241.30-10.129.241.40 -> {to}")).unwrap();
            refused("other.txt", why);
        }
        refused(
            "MAPPING --cluster prod",
            "Cluster test/test has addresses of GlobalInClusterIPPool nodes too",
        );

        let label = |value: Value| json!({"metadata": {"labels": {"topology.cluster.x-k8s.io/owned": value}}});
        let pause =
            |value: Value| json!({"metadata": {"annotations": {"cluster.x-k8s.io/paused": value}}});
        let strategy = |kind: &str| json!({"spec": {"strategy": {"type": kind}}});
        for (object, damage, fix, why) in [
            (
                "machinedeployment web",
                label("".into()),
                label(Value::Null),
                "managed by a ClusterClass",
            ),
            (
                "cluster prod",
                json!({"spec": {"paused": true}}),
                json!({"spec": {"paused": null}}),
                "Cluster default/prod is paused",
            ),
            (
                "globalinclusterippool nodes",
                pause("".into()),
                pause(Value::Null),
                "nodes is paused",
            ),
            (
                "machinedeployment web",
                strategy("OnDelete"),
                json!({"spec": {"strategy": null}}),
                "OnDelete",
            ),
        ] {
            patch(object, &damage).success();
            refused("MAPPING", why);
            patch(object, &fix).success();
        }
        assert_eq!((specs(), machines()), (original, before));

        cut_off("prod", Some("10.129.241.0/24"));
        patch("machinedeployment web", &json!({"spec": {"replicas": 3}})).success();
        eventually("a third worker boots", || {
            machines().iter().filter(|it| !it.addresses.is_empty()).count() == 7
        });
        refused(
            "MAPPING",
            "MachineDeployment default/web is unhealthy or in a rollout: machine web-",
        );
        assert_no_pause_or_finalizer_is_left();
    });
}
