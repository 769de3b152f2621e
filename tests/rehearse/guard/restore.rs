//! What a restore says of its snapshot, and what it does to etcd's clients.

use super::{OLD, assert_holds, write};
use crate::support::{eventually, in_lab, run, spawn, tool};

#[test]
fn the_age_of_a_snapshot_comes_from_its_data_and_never_from_its_file() {
    in_lab("single-node", |lab| {
        let plan = || {
            lab.talosctl_at(OLD[0], &["etcd", "snapshot", "etcd.snapshot"]).success();
            lab.reip(&["restore", "--snapshot=etcd.snapshot"]).exits(2)
        };
        write(lab, OLD[0], "before", 1);
        plan().says("the snapshot is of unknown age");

        let lease = include_str!("../../snapshot/objects/lease.hex").replace('\n', "");
        std::fs::write("lease", hex::decode(lease).unwrap()).unwrap();
        let put =
            "etcdctl --endpoints=https://$0:2379 put /registry/leases/kube-node-lease/cp1 <lease";
        run(tool("sh").args(["-c", put, OLD[0]])).success();
        plan().says("the snapshot is from 2025-03-04T05:06:07Z");
    });
}

#[test]
fn a_watch_from_before_a_restore_is_told_that_its_revision_is_gone() {
    in_lab("single-node", |lab| {
        write(lab, OLD[0], "before", 3);
        lab.talosctl_at(OLD[0], &["etcd", "snapshot", "etcd.snapshot"]).success();
        let endpoint = format!("--endpoints=https://{}:2379", OLD[0]);
        let mut watch =
            spawn(tool("etcdctl").args([&endpoint, "watch", "--prefix", "/", "--rev=1"]));
        write(lab, OLD[0], "later", 5);
        eventually("it has seen them", || watch.stdout().contains("/later/4"));

        lab.reip(&["restore", "--snapshot=etcd.snapshot", "--yes"]).success();
        assert_holds(lab, &OLD[..1], &[("before", 3), ("later", 0)]);
        eventually("the watch ends", || !watch.is_running());
        watch.wait().says("required revision has been compacted");
        let read = lab.etcdctl(OLD[0], &["get", "/before/0", "-w", "json"]).success().stdout;
        let read: serde_json::Value = serde_json::from_str(&read).unwrap();
        assert!(read["header"]["revision"].as_u64().unwrap() > 1_000_000_000, "{read}");
    });
}
