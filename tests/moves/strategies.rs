//! Rolling, together, and nodes that move onto each other's addresses.

use crate::support::in_lab;
use crate::witness::{Witness, apply, calls, unattended};

#[test]
fn rolling_keeps_every_member() {
    in_lab("routed", |lab| {
        let witness = Witness::new(lab);
        apply(lab).success();
        witness.confirms_the_move();
        witness.confirms_that_no_member_left();
    });
}

#[test]
fn rolling_stops_before_quorum_depends_on_a_missing_route() {
    in_lab("three-nodes", |lab| {
        let witness = Witness::new(lab);
        unattended(lab, &[&lab.mapping, "--strategy", "rolling"])
            .exits(1)
            .says("do not reach each other");
        assert!(calls(lab).iter().all(|call| !call.contains("Reboot")));
        unattended(lab, &["rollback"]).success();
        witness.confirms_the_rollback();
    });
}

#[test]
fn together_keeps_every_member() {
    in_lab("together", |lab| {
        let witness = Witness::new(lab);
        apply(lab).success();
        witness.confirms_the_move();
        witness.confirms_that_no_member_left();
    });
}

#[test]
fn together_needs_no_etcd_port() {
    in_lab("firewall", |lab| {
        let witness = Witness::new(lab);
        unattended(lab, &[&lab.mapping, "--strategy", "together"])
            .success()
            .says("port 2379 is closed");
        witness.confirms_the_move();
        witness.confirms_that_no_member_left();
    });
}

#[test]
fn machines_carried_together_start_in_any_order() {
    in_lab("carry", |lab| {
        let witness = Witness::new(lab);
        unattended(lab, &[&lab.mapping, "--strategy", "together", "--carry"]).exits(3);
        lab.world(&["carry"]);
        let resume = lab.spawn_reip(&["resume", "--yes", "--timeout", "150s"]);
        for node in ["w1", "cp3", "cp1", "cp2"] {
            lab.world(&["power", "on", node]);
        }
        resume.wait().success();
        witness.confirms_the_move();
        witness.confirms_that_no_member_left();
    });
}

#[test]
fn a_shift_moves_from_its_free_end() {
    in_lab("shift", |lab| {
        let witness = Witness::new(lab);
        unattended(lab, &[&lab.mapping, "--strategy", "together"]).exits(2).says("still has it");
        apply(lab).success();
        witness.confirms_the_move();
    });
}

#[test]
fn a_swap_goes_through_the_spare_address_and_not_twice() {
    in_lab("swap", |lab| {
        let witness = Witness::new(lab);
        unattended(lab, &[&lab.mapping]).exits(2).says("--spare");
        apply(lab).success();
        witness.confirms_the_move();
        apply(lab).success().says("Nothing to do");
        unattended(lab, &["rollback"]).success();
        witness.confirms_the_rollback();
    });
}
