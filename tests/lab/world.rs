//! The commands that play the outside world.

use crate::support::{eventually, in_lab, spawn, tool};
use crate::{ByHand, CP1, CP2, moved};

#[test]
fn machines_are_cut_off_switched_off_and_carried() {
    in_lab("carry", |lab| {
        let boot = lab.boot_id(CP2);
        lab.world(&["cut", "cp2"]);
        assert!(!lab.answers(CP2));
        lab.world(&["heal", "cp2"]);
        eventually("it answers again", || lab.answers(CP2));
        assert_eq!(lab.boot_id(CP2), boot);
        lab.reip(&["lab", "power", "off", "cp2", "cp9"])
            .exits(2)
            .says("this lab has cp1, cp2, cp3, w1");
        assert!(lab.answers(CP2));

        // A new address does not move a cable.
        lab.apply(CP1, &moved(&lab.config(CP1)), &["--mode=staged"]).success();
        lab.talosctl_at(CP1, &["shutdown", "--force", "--wait=false"]).success();
        lab.world(&["power", "on", "cp1"]);
        lab.wait_until_logged("cp1: addresses: [192.168.10.1/24]");
        assert!(!lab.answers("192.168.10.1"));

        lab.world(&["carry"]);
        eventually("it answers at the new site", || lab.answers("192.168.10.1"));
        lab.talosctl_at("192.168.10.1", &["time", "--check", "192.168.10.254"]).success();
        assert!(!lab.answers(CP2));
        lab.world(&["power", "off", "cp1"]);
        assert!(!lab.answers("192.168.10.1"));
    });
}

#[test]
fn a_held_call_takes_effect_only_if_held_after() {
    in_lab("single-node", |lab| {
        let original = lab.config(CP1);
        let edited = format!("# edited\n{original}");
        for (point, expected) in [("before", &original), ("after", &edited)] {
            let hold = lab.hold(&[point, "--call", "apply", "--node", "cp1"]);
            lab.apply(CP1, &edited, &["--dry-run"]).success();
            lab.talosctl(&["etcd", "snapshot", "etcd.db"]).success();
            assert_eq!(hold.caught(), None);

            let mut apply = spawn(tool("talosctl").args(["apply-config", "-f", "config.yaml"]));
            assert_eq!(hold.wait_on(&mut apply).unwrap(), "cp1 ApplyConfiguration");
            assert_eq!(lab.config(CP1), *expected);
            apply.kill().exits(137);
            assert_eq!(lab.config(CP1), *expected);
        }
        drop(lab.hold(&["before"]));
        lab.apply(CP1, &original, &[]).success();
    });
}

#[test]
fn the_reply_is_lost_with_the_address_that_it_would_come_from() {
    in_lab("single-node", |lab| {
        std::fs::write("config.yaml", moved(&lab.config(CP1))).unwrap();
        let apply = spawn(tool("talosctl").args(["apply-config", "-f", "config.yaml"]));
        eventually("it has moved", || {
            lab.answers("192.168.10.1") && lab.boot_id("192.168.10.1").is_some()
        });
        assert!(!apply.kill().ok());
    });
}
