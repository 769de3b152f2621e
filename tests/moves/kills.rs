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
            assert!(killed_after.len() < 40, "it goes in circles: {killed_after:#?}");
        }
        witness.confirms_the_move();

        // Whether leadership has to move depends on the first election.
        killed_after.retain(|call| !call.contains("Forfeit"));
        let apply = |node| format!("{node} ApplyConfiguration");
        let call = str::to_owned;
        let expected = [
            vec![call("cp1 EtcdSnapshot"), apply("cp1"), apply("cp1"), apply("cp1")],
            vec![
                call("cp2 EtcdLeaveCluster"),
                apply("cp2"),
                call("cp3 EtcdLeaveCluster"),
                apply("cp3"),
            ],
            vec![call("cp1 EtcdSnapshot"), apply("w1")],
            vec![apply("cp1")],
            ["cp2", "cp3"]
                .into_iter()
                .flat_map(|node| [apply(node), format!("{node} Reboot")])
                .collect(),
            vec![call("w1 Reboot"), apply("cp1"), call("cp1 Reboot"), call("cp1 EtcdSnapshot")],
        ];
        assert_eq!(killed_after, expected.concat());
    });
}

#[test]
fn a_leave_survives_ctrl_c_and_one_that_is_killed_needs_consent() {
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

        unattended(lab, &["resume"]).exits(3).says("--allow-wipe").says("Safe: etcd has quorum");
        let is_drastic = |call: &String| call.contains("Reboot") || call.contains("Reset");
        assert!(!calls(lab).iter().any(is_drastic));
        unattended(lab, &["resume", "--allow-wipe"]).success();
        witness.confirms_the_move();
    });
}

#[test]
fn the_oldest_talos_comes_back_from_the_wipe_of_a_stranded_member() {
    in_lab("talos-1.7", |lab| {
        let witness = Witness::new(lab);
        // Removed from outside, it keeps its data, as after a Leave that failed.
        kill_at(lab, &["before", "--node", "cp2", "--call", "EtcdLeaveCluster"]).unwrap();
        let members = lab.members("192.168.1.101");
        let id = format!("{:x}", members.iter().find(|member| member.name == "cp2").unwrap().id);
        eventually("etcd lets it go", || {
            lab.etcdctl("192.168.1.101", &["member", "remove", &id]).ok()
        });

        unattended(lab, &["resume"]).exits(3).says("--allow-wipe");
        unattended(lab, &["resume", "--allow-wipe"]).success();
        assert!(calls(lab).contains(&"cp2 Reset".into()));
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
