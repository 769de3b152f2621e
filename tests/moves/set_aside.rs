//! Where a container cannot simply set etcd's data aside.

use crate::kills::kill_at;
use crate::support::{Lab, in_lab, variant};
use crate::witness::{Witness, calls, unattended};

fn cut_off_a_leave(lab: &Lab) {
    kill_at(lab, &["midway", "--node", "cp2", "--call", "EtcdLeaveCluster"]).unwrap();
}

#[test]
fn without_a_registry_an_image_of_the_node_does_it_even_if_reip_is_killed() {
    let quirks = "quirks: {air_gapped: true, images: ['ghcr.io/siderolabs/flannel:v0.27.4']}";
    in_lab(variant("three-nodes", quirks).path(), |lab| {
        let witness = Witness::new(lab);
        cut_off_a_leave(lab);
        kill_at(lab, &["after", "--node", "cp2", "--call", "Reboot"]).unwrap();
        kill_at(lab, &["after", "--node", "cp2", "--call", "ApplyConfiguration"]).unwrap();
        assert!(lab.config("192.168.1.102").contains("reip-set-aside"));
        unattended(lab, &["resume"]).success();
        assert!(lab.log().contains("container of ghcr.io/siderolabs/flannel:v0.27.4 ends: Ok"));
        witness.confirms_the_move();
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
