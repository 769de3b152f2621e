//! reip is killed, and resumed.

use std::time::Duration;

use crate::support::{Background, Lab, eventually, in_lab};
use crate::witness::{Witness, calls, unattended};

pub fn start(lab: &Lab) -> Background {
    let command: &[&str] = if std::fs::exists("reip-state.json").unwrap() {
        &["resume"]
    } else {
        &["apply", &lab.mapping]
    };
    lab.spawn_reip(&[command, &["--yes", "--timeout", "150s"]].concat())
}

/// Runs reip until the lab holds a call, and kills it there. `None` if it finished instead.
pub fn kill_at(lab: &Lab, hold: &[&str]) -> Option<String> {
    let hold = lab.hold(hold);
    let mut reip = start(lab);
    let call = hold.wait_on(&mut reip);
    if call.is_some() {
        reip.kill()
    } else {
        reip.wait().success()
    };
    call
}

#[test]
fn killed_before_and_after_every_action_it_ends_as_an_unbroken_run_does() {
    in_lab("three-nodes", |lab| {
        let witness = Witness::new(lab);
        let mut killed_after = Vec::new();
        let mut before: &[&str] = &["before"];
        while kill_at(lab, before).is_some() {
            let call = kill_at(lab, &["after"]).unwrap();
            // A snapshot that was cut off is taken again, so the next one must be let through.
            before = if call.ends_with("Snapshot") {
                &["before", "--call", "ApplyConfiguration"]
            } else {
                &["before"]
            };
            killed_after.push(call);
            assert!(killed_after.len() < 60, "it goes in circles: {killed_after:#?}");
        }
        witness.confirms_the_move();

        // Whether leadership has to move depends on the first election, and nodes take their new
        // addresses side by side.
        killed_after.retain(|call| !call.contains("Forfeit"));
        let (applies, others): (Vec<_>, Vec<_>) =
            killed_after.iter().partition(|call| call.contains("Apply"));
        let snapshot = "cp1 EtcdSnapshot";
        let (leaves, reboots) = (
            ["cp2 EtcdLeaveCluster", "cp3 EtcdLeaveCluster"],
            ["cp2 Reboot", "cp3 Reboot", "w1 Reboot", "cp1 Reboot"],
        );
        assert_eq!(others, [&[snapshot][..], &leaves, &[snapshot], &reboots, &[snapshot]].concat());
        for node in ["cp1", "cp2", "cp3", "w1"] {
            assert!(applies.iter().any(|call| call.starts_with(node)), "{applies:?}");
        }
    });
}

#[test]
fn a_leave_survives_ctrl_c_and_one_that_is_killed_erases_nothing() {
    in_lab("three-nodes", |lab| {
        let witness = Witness::new(lab);
        let hold = lab.hold(&["midway", "--node", "cp2", "--call", "EtcdLeaveCluster"]);
        let mut reip = start(lab);
        hold.wait_on(&mut reip).unwrap();

        unattended(lab, &["resume"]).exits(2).says("another reip is using");
        lab.reip(&["plan", &lab.mapping]).exits(2).says("unfinished move");
        lab.reip(&["status"]).success().says("cp2: leave etcd");
        reip.interrupt();
        eventually("it has heard Ctrl-C", || reip.stderr().contains("next safe point"));
        std::thread::sleep(Duration::from_secs(1));
        assert!(reip.is_running());
        reip.kill();

        let end = unattended(lab, &["resume"]).success();
        let folder =
            end.stdout.split("cp2 keeps its old etcd data in ").nth(1).unwrap().split(". ").next();
        lab.talosctl_at("192.168.10.2", &["list", &format!("{}/snap", folder.unwrap())])
            .success()
            .says("db");
        witness.confirms_the_move();
    });
}

#[test]
fn the_oldest_talos_comes_back_from_a_member_that_kept_its_data() {
    in_lab("talos-1.7", |lab| {
        let witness = Witness::new(lab);
        // Removed from outside, it keeps its data, as after a Leave that failed.
        kill_at(lab, &["before", "--node", "cp2", "--call", "EtcdLeaveCluster"]).unwrap();
        let members = lab.members("192.168.1.101");
        let id = format!("{:x}", members.iter().find(|member| member.name == "cp2").unwrap().id);
        eventually("etcd lets it go", || {
            lab.etcdctl("192.168.1.101", &["member", "remove", &id]).ok()
        });

        unattended(lab, &["resume"]).success().says("cp2 keeps its old etcd data");
        witness.confirms_the_move();
    });
}

/// Talos would have the `init` node found a cluster, and the other meet a stale peer URL.
#[test]
fn nodes_that_have_left_may_reboot_at_the_worst_moment() {
    in_lab("init-node", |lab| {
        let witness = Witness::new(lab);
        kill_at(lab, &["after", "--node", "cp2", "--call", "EtcdLeaveCluster"]).unwrap();
        lab.world(&["power", "off", "cp2"]);
        lab.world(&["power", "on", "cp2"]);
        kill_at(lab, &["after", "--node", "cp1", "--call", "Reboot"]).unwrap();
        lab.world(&["power", "off", "cp2", "cp3"]);
        lab.world(&["power", "on", "cp2", "cp3"]);

        let reip = start(lab);
        eventually("it is at work", || reip.stderr().contains("/"));
        reip.interrupt();
        reip.wait().exits(1).says("interrupted at a safe point");
        start(lab).wait().success();
        witness.confirms_the_move();

        unattended(lab, &["rollback"]).success();
        witness.confirms_the_rollback();
    });
}

/// Its etcd then listens on the old address alone, so the others could not join it at the new.
#[test]
fn a_survivor_that_reboots_while_it_is_pinned_moves_by_another_reboot() {
    in_lab("three-nodes", |lab| {
        let mut witness = Witness::new(lab);
        kill_at(lab, &["after", "--node", "cp3", "--call", "EtcdLeaveCluster"]).unwrap();
        // Only the next write makes etcd sync its note that the removal was committed.
        witness.write("192.168.1.101");
        lab.world(&["power", "off", "cp1"]);
        lab.world(&["power", "on", "cp1"]);
        start(lab).wait().success();
        witness.confirms_the_move();

        let mut reboots = calls(lab);
        reboots.retain(|call| call.ends_with("Reboot"));
        assert_eq!(reboots, ["cp1 Reboot", "cp2 Reboot", "cp3 Reboot", "w1 Reboot"]);
    });
}
