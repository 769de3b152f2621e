//! A second etcd cluster beside the real one, and the snapshot of another.

use crate::Evidence;
use crate::rescue::assert_whole;
use crate::support::{Lab, eventually, in_lab, run, tool, variant};

const OLD: [&str; 3] = ["192.168.1.101", "192.168.1.102", "192.168.1.103"];

/// Erases a node's `/var`, as an operator might.
pub fn reset(lab: &Lab, address: &str) {
    let reset = [
        "reset",
        "--graceful=false",
        "--reboot",
        "--wait=false",
        "--system-labels-to-wipe=EPHEMERAL",
    ];
    lab.talosctl_at(address, &reset).success();
}

fn bootstrap_cp1_again(lab: &Lab, members: usize) {
    eventually("cp1 is bootstrapped", || lab.talosctl_at(OLD[0], &["bootstrap"]).ok());
    eventually("the second cluster is whole", || {
        let listed = lab.members(OLD[0]);
        listed.len() == members && listed.iter().all(|member| !member.is_learner)
    });
}

/// cp2 alone has the data, and no quorum. It has 50 small keys, and so many large ones.
pub fn with_two_nodes_in_a_new_cluster(megabytes: usize, body: impl FnOnce(&Lab)) {
    in_lab(variant("three-nodes", "keys: 50").path(), |lab| {
        std::fs::write("megabyte", "x".repeat(1 << 20)).unwrap();
        for key in 0..megabytes {
            let put = format!("etcdctl --endpoints=https://$0:2379 put /large/{key} <megabyte");
            eventually("etcd takes it", || run(tool("sh").args(["-c", &put, OLD[1]])).ok());
        }
        [OLD[0], OLD[2]].into_iter().for_each(|address| reset(lab, address));
        eventually("both have booted", || {
            ["cp1", "cp3"]
                .iter()
                .all(|node| lab.log().matches(&format!("{node}: booting")).count() == 2)
        });
        bootstrap_cp1_again(lab, 2);
        body(lab);
        lab.assert_voters(&OLD);
        OLD.into_iter().for_each(|address| assert_eq!(lab.keys(address).len(), 50));
        assert!(lab.has_its_volume(OLD[1], OLD[1]));
    });
}

#[test]
fn where_both_clusters_have_data_the_operator_names_the_real_one() {
    with_two_nodes_in_a_new_cluster(0, |lab| {
        // It is further along, too.
        (0..60).for_each(|key| {
            drop(lab.etcdctl(OLD[0], &["put", &format!("/other/{key}"), "x"]).success())
        });
        let calls = lab.changing_calls();
        lab.reip(&["rescue", "--yes", "--allow-wipe"])
            .exits(2)
            .says("[cp1, cp3] and [cp2]")
            .says("--data-from NODE");
        assert_eq!(lab.changing_calls(), calls);
        lab.reip(&["rescue", "--yes", "--data-from", "cp2"])
            .success()
            .says("cp3 keeps its old etcd data");
    });
}

#[test]
fn no_member_leaves_through_an_endpoint_that_leads_to_another_cluster() {
    in_lab(variant("three-nodes", "keys: 50").path(), |lab| {
        // cp1 is every node's cluster endpoint. It leaves as planned, and is then bootstrapped.
        std::fs::write(
            "mapping.yaml",
            std::fs::read_to_string(&lab.mapping).unwrap()
                + "endpoint: https://192.168.10.2:6443\n",
        )
        .unwrap();
        let hold = lab.hold(&["after", "--node", "cp1", "--call", "EtcdLeaveCluster"]);
        let mut apply = lab.spawn_reip(&["apply", "mapping.yaml", "--yes"]);
        hold.wait_on(&mut apply).unwrap_or_else(|| panic!("{}", apply.stderr()));
        apply.kill();
        let hold = lab.hold(&["before", "--node", "cp3", "--call", "ApplyConfiguration"]);
        let mut resume = lab.spawn_reip(&["resume", "--yes"]);
        hold.wait_on(&mut resume).unwrap_or_else(|| panic!("{}", resume.stderr()));
        resume.kill();
        bootstrap_cp1_again(lab, 1);

        lab.reip(&["resume", "--yes"]).success().says("Stop the other cluster");
        lab.assert_voters(&crate::NEW);
        assert!(crate::NEW.iter().all(|address| lab.keys(address).len() == 50));
    });
}

#[test]
fn the_snapshot_of_another_cluster_is_restored_only_if_that_is_meant() {
    let scenario = variant("three-nodes", "keys: 50\ntalos: v1.13.9\nquirks: {air_gapped: true}");
    in_lab(scenario.path(), |lab| {
        let mut other = crate::support::tool("etcd");
        let _other = crate::support::spawn(other.args(["--name=cp1", "--data-dir=other"]));
        let etcdctl = |args: &[&str]| {
            let mut etcdctl = crate::support::tool("etcdctl");
            crate::support::run(
                etcdctl.env_clear().arg("--endpoints=http://127.0.0.1:2379").args(args),
            )
        };
        eventually("it takes a write", || etcdctl(&["put", "foreign", "yes"]).ok());
        etcdctl(&["snapshot", "save", "other.db"]).success();
        lab.talosctl_at(OLD[0], &["etcd", "snapshot", "own.db"]).success();

        let restore = ["restore", "--snapshot", "other.db", "--yes"];
        lab.reip(&restore).exits(2).says("nothing shows that the snapshot is of this cluster");
        assert_eq!(lab.changing_calls(), 0);
        // With no registry, only a debug container of the kubelet's image can set the data aside.
        lab.reip(&["restore", "--snapshot", "own.db", "--yes"]).success();
        assert_whole(lab, &OLD, 50);
        lab.reip(&[&restore[..], &["--from-another-cluster"]].concat()).success();
        lab.etcdctl(OLD[2], &["get", "foreign"]).success().says("yes");
    });
}
