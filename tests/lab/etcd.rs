//! The mistakes that lose quorum or split a cluster, and the ways back.

use crate::support::{Lab, eventually, in_lab, spawn, tool};
use crate::{ByHand, CP1, CP2, CP3, moved};

const DB: &str = "/var/lib/etcd/member/snap/db";

fn can_write(lab: &Lab, address: &str) -> bool {
    lab.etcdctl(address, &["--command-timeout=2s", "put", "key", "value"]).ok()
}

fn write_key(lab: &Lab) {
    eventually("etcd takes a write", || can_write(lab, CP1));
}

fn has_key(lab: &Lab, address: &str) -> bool {
    lab.etcdctl(address, &["get", "key"]).success().stdout.contains("value")
}

fn wait_for_second_cluster(lab: &Lab, address: &str) {
    eventually("the node serves reads", || lab.etcdctl(address, &["get", "key"]).ok());
    assert_eq!(lab.members(address).len(), 1);
    assert_ne!(lab.cluster_id(address), lab.cluster_id(CP1));
    assert!(has_key(lab, CP1) && !has_key(lab, address));
}

#[test]
fn moving_all_at_once_loses_quorum_until_a_new_cluster_is_forced() {
    in_lab("three-nodes", |lab| {
        let new = ["192.168.10.1", "192.168.10.2", "192.168.10.3"];
        write_key(lab);
        for address in [CP1, CP2, CP3] {
            lab.apply(address, &moved(&lab.config(address)), &["--mode=staged"]).success();
        }
        for address in [CP1, CP2, CP3] {
            lab.talosctl_at(address, &["shutdown", "--force", "--wait=false"]).success();
        }
        eventually("all are off", || lab.log().matches(": off").count() == 3);
        lab.world(&["power", "on", "cp1", "cp2", "cp3"]);
        eventually("all three have failed a health check", || {
            lab.log().matches("etcd health: Err(\"context deadline").count() >= 3
        });
        assert!(new.iter().all(|address| !can_write(lab, address)));

        let flag = r#"{"cluster": {"etcd": {"extraArgs": {"force-new-cluster": "true"}}}}"#;
        lab.talosctl_at(new[0], &["patch", "mc", "--mode=reboot", "-p", flag]).success();
        eventually("Talos has corrected the peer URL", || {
            lab.members(new[0])
                .iter()
                .map(|member| &member.peer_urls)
                .eq([&["https://192.168.10.1:2380"]])
        });
        assert!(has_key(lab, new[0]));
    });
}

#[test]
fn an_init_node_that_left_starts_a_second_cluster() {
    in_lab("init-node", |lab| {
        write_key(lab);
        lab.leave_etcd(CP2);
        lab.reboot(CP2, CP2);
        wait_for_second_cluster(lab, CP2);
    });
}

#[test]
fn rebooting_a_joiner_that_met_a_stale_peer_url_starts_a_second_cluster() {
    in_lab("three-nodes", |lab| {
        write_key(lab);
        lab.leave_etcd(CP3);
        lab.leave_etcd(CP2);
        // Talos corrects a URL when health changes, so let that settle first.
        eventually("cp1 is healthy alone", || {
            can_write(lab, CP1) && lab.talosctl_at(CP1, &["get", "etcdmember", "local"]).ok()
        });
        let survivor = format!("{:x}", lab.members(CP1)[0].id);
        lab.etcdctl(CP1, &["member", "update", &survivor, "--peer-urls=https://192.168.1.99:2380"])
            .success();

        lab.reboot(CP2, CP2);
        eventually("the joiner gives up", || {
            lab.talosctl_at(CP2, &["logs", "etcd"]).stdout.contains("cannot fetch cluster info")
        });
        lab.reboot(CP2, CP2);
        wait_for_second_cluster(lab, CP2);
    });
}

#[test]
fn a_leave_cut_short_strands_the_data_until_a_wipe() {
    in_lab("three-nodes", |lab| {
        let hold = lab.hold(&["midway"]);
        let leave = spawn(tool("talosctl").args(["-e", CP1, "-n", CP3, "etcd", "leave"]));
        assert_eq!(hold.wait(), "cp3 EtcdLeaveCluster");
        leave.kill();

        lab.wait_for_voters(CP1, 2);
        lab.wait_until_logged("cp3: etcd Waiting: Error running etcd");
        lab.talosctl_at(CP3, &["read", DB]).success();
        lab.talosctl_at(CP3, &["bootstrap"]).exits(1).says("not empty");

        let wipe = [
            "reset",
            "--graceful=false",
            "--reboot",
            "--system-labels-to-wipe=EPHEMERAL",
            "--wait=false",
        ];
        lab.talosctl_at(CP3, &wipe).success();
        lab.wait_for_voters(CP1, 3);
    });
}

#[test]
fn a_snapshot_restores_onto_a_wiped_node() {
    in_lab("single-node", |lab| {
        write_key(lab);
        lab.talosctl(&["etcd", "leave"]).exits(1).says("not enough started members");
        lab.talosctl(&["etcd", "snapshot", "etcd.db"]).success();
        lab.talosctl(&[
            "reset",
            "--graceful=false",
            "--reboot",
            "--system-labels-to-wipe=EPHEMERAL",
            "--wait=false",
        ])
        .success();
        lab.wait_until_logged("etcd is waiting to join");

        lab.talosctl(&["bootstrap", "--recover-from=etcd.db"]).success();
        lab.wait_for_voters(CP1, 1);
        assert!(has_key(lab, CP1));
    });
}
