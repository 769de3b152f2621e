//! Going back from each distinct phase, with what was written meanwhile.

use crate::kills::kill_at;
use crate::support::{eventually, eventually_some, in_lab};
use crate::witness::{Witness, apply, calls, unattended};

fn rolls_back_from(hold: &[&str], etcd_at: &str) {
    rolls_back("three-nodes", hold, etcd_at);
}

fn rolls_back(scenario: &str, hold: &[&str], etcd_at: &str) {
    in_lab(scenario, |lab| {
        let mut witness = Witness::new(lab);
        kill_at(lab, hold).unwrap();
        witness.write(etcd_at);
        // A node in the middle of a reboot makes it wait for the operator.
        eventually_some("all nodes answer", || {
            Some(unattended(lab, &["rollback"])).filter(|rollback| rollback.status != 3)
        })
        .success();
        witness.confirms_the_rollback();
        unattended(lab, &["resume"]).success().says("Nothing to do");
    });
}

#[test]
fn from_a_pinned_node_without_a_reboot() {
    in_lab("three-nodes", |lab| {
        let witness = Witness::new(lab);
        kill_at(lab, &["after", "--call", "ApplyConfiguration"]).unwrap();
        unattended(lab, &["rollback"]).success();
        witness.confirms_the_rollback();
        assert!(calls(lab).iter().all(|call| !call.contains("Reboot")));

        // And from a try that is still pending, in a second attempt at the move.
        let mut reip = lab.spawn_reip(&[&lab.mapping, "--yes"]);
        eventually("it tries", || !reip.is_running() || reip.stderr().contains("confirming"));
        reip.kill();
        unattended(lab, &["rollback"]).success();
        witness.confirms_the_rollback();
    });
}

#[test]
fn from_a_half_shrunk_cluster() {
    rolls_back_from(&["before", "--node", "cp3", "--call", "EtcdLeaveCluster"], "192.168.1.101");
}

#[test]
fn from_a_lone_member_with_everything_staged() {
    rolls_back("init-node", &["before", "--node", "cp1", "--call", "Reboot"], "192.168.1.101");
}

#[test]
fn from_a_moved_lone_member() {
    rolls_back_from(&["before", "--node", "cp2", "--call", "Reboot"], "192.168.10.1");
}

#[test]
fn from_a_half_grown_cluster() {
    rolls_back_from(&["after", "--node", "cp3", "--call", "Reboot"], "192.168.10.1");
}

#[test]
fn from_before_the_last_member_reboots() {
    rolls_back_from(&["before", "--node", "cp1", "--call", "Reboot"], "192.168.10.2");
}

#[test]
fn from_a_finished_move_of_dhcp_nodes_even_if_killed_on_the_way() {
    in_lab("dhcp", |lab| {
        let mut witness = Witness::new(lab);
        apply(lab).success();
        witness.confirms_the_move();
        witness.write("192.168.10.2");

        let hold = lab.hold(&["after", "--call", "Reboot"]);
        let mut reip = lab.spawn_reip(&["rollback", "--yes"]);
        hold.wait_on(&mut reip).unwrap_or_else(|| panic!("{}", reip.stderr()));
        reip.kill();
        unattended(lab, &["resume"]).success();
        witness.confirms_the_rollback();
    });
}
