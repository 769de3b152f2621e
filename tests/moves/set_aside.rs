//! Where a container cannot simply set etcd's data aside.

use crate::kills::kill_at;
use crate::support::{Lab, in_lab, variant};
use crate::witness::{Witness, calls, unattended};

fn cut_off_a_leave(lab: &Lab) {
    kill_at(lab, &["midway", "--node", "cp2", "--call", "EtcdLeaveCluster"]).unwrap();
}

#[test]
fn without_a_registry_the_named_image_does_it_even_if_reip_is_killed() {
    let quirks = "quirks: {air_gapped: true, images: ['ghcr.io/siderolabs/flannel:v0.27.4']}";
    in_lab(variant("three-nodes", quirks).path(), |lab| {
        let witness = Witness::new(lab);
        cut_off_a_leave(lab);
        let name_it =
            ["resume", "--yes", "--set-aside-image", "ghcr.io/siderolabs/flannel:v0.27.4"];
        let hold = lab.hold(&["after", "--node", "cp2", "--call", "Reboot"]);
        let mut resume = lab.spawn_reip(&name_it);
        hold.wait_on(&mut resume).unwrap_or_else(|| panic!("{}", resume.stderr()));
        resume.kill();
        kill_at(lab, &["after", "--node", "cp2", "--call", "ApplyConfiguration"]).unwrap();
        assert!(lab.config("192.168.1.102").contains("reip-set-aside"));
        unattended(lab, &["resume"]).success();
        assert!(lab.log().contains("container of ghcr.io/siderolabs/flannel:v0.27.4 ends: Ok"));
        witness.confirms_the_move();
    });
}

#[test]
fn a_restore_stops_no_etcd_until_every_node_has_shown_that_it_can_set_data_aside() {
    let quirks = "quirks: {air_gapped: true, images: ['example.test/busybox:1']}";
    in_lab(variant("three-nodes", quirks).path(), |lab| {
        let nodes = ["192.168.1.101", "192.168.1.102", "192.168.1.103"];
        lab.etcdctl(nodes[0], &["put", "kept", "yes"]).success();
        lab.talosctl_at(nodes[0], &["etcd", "snapshot", "etcd.snapshot"]).success();
        let label = "machine: {nodeLabels: {staged: by-hand}}";
        lab.talosctl_at(nodes[1], &["patch", "mc", "--mode=staged", "--patch", label]).success();
        let configs = nodes.map(|node| lab.config(node));

        let restore = ["restore", "--snapshot", "etcd.snapshot", "--yes", "--timeout=20s"];
        let stopped = lab.reip(&restore).exits(3).says("ghcr.io/siderolabs/kubelet:v");
        stopped.says("Nothing was changed").says("--set-aside-image IMAGE");
        assert!(!lab.log().contains("container of"), "an image ran that nobody has named");
        assert!(!calls(lab).iter().any(|call| call.ends_with("Reboot")));
        assert!(nodes.map(|node| lab.config(node)) == configs);
        lab.talosctl_at(nodes[1], &["get", "mc", "persistent", "-o", "yaml"]).says("by-hand");
        lab.etcdctl(nodes[2], &["put", "lost", "yes"]).success();

        // The next boot of cp2 is of no further interest, and would cost the wait for a try.
        lab.patch(nodes[1], label);
        unattended(lab, &["restore", "--set-aside-image", "example.test/busybox:1"]).success();
        lab.etcdctl(nodes[2], &["get", "kept"]).success().says("yes");
        let listed = |folder: &str| lab.talosctl_at(nodes[2], &["list", folder]).success().stdout;
        let lib = listed("/var/lib");
        let old = lib.split_whitespace().find(|name| name.starts_with("etcd-set-aside-")).unwrap();
        assert!(listed(&format!("/var/lib/{old}")).contains("snap") && !lib.contains("reip-proof"));
    });
}

#[test]
fn where_selinux_forbids_it_nothing_is_erased_until_that_is_allowed() {
    in_lab(variant("three-nodes", "quirks: {selinux: true}").path(), |lab| {
        cut_off_a_leave(lab);
        let resume = ["resume", "--yes", "--timeout=20s"];
        lab.reip(&resume).exits(3).says("SELinux").says("Nothing was erased").says("--allow-wipe");
        assert!(lab.has_its_volume("192.168.1.102", "192.168.1.102"));
        assert!(!lab.reip(&["status"]).success().stdout.contains("keeps its old etcd data"));

        let hold = lab.hold(&["after", "--call", "Reset"]);
        let mut wiping = lab.spawn_reip(&[&resume[..], &["--allow-wipe"]].concat());
        hold.wait_on(&mut wiping).unwrap_or_else(|| panic!("{}", wiping.stderr()));
        wiping.kill();
        unattended(lab, &["resume"]).success().says("reip has had /var erased on cp2");
        assert_eq!(lab.members("192.168.10.2").len(), 3);
        assert_eq!(calls(lab).iter().filter(|call| call.ends_with("Reset")).count(), 1);
    });
}
