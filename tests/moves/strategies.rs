//! Rolling, together, and nodes that move onto each other's addresses.

use crate::support::{in_lab, reip, run};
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
        unattended(lab, &[&lab.mapping, "--carry"]).exits(3).says("strategy together");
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

/// The scenario `many-workers` with fewer of them. The benchmark runs it at its full size.
fn with_workers(count: usize) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let scenario = include_str!("../../scenarios/many-workers/scenario.yaml");
    let mapping = include_str!("../../scenarios/many-workers/mapping.yaml");
    let scenario = scenario.replace("count: 100", &format!("count: {count}"));
    std::fs::write(folder.path().join("scenario.yaml"), scenario).unwrap();
    std::fs::write(folder.path().join("mapping.yaml"), mapping).unwrap();
    folder
}

/// With this many nodes, the lab's own audit is the witness.
#[test]
fn many_workers_move_in_batches() {
    let folder = with_workers(30);
    run(reip().args(["rehearse", "--scenario"]).arg(folder.path())).success();
}

#[test]
fn workers_are_reached_through_a_control_plane() {
    run(reip().args(["rehearse", "--scenario", "hidden-workers"]))
        .success()
        .says("w2: add 192.168.10.112 next to 192.168.1.112");
}

#[test]
fn failing_workers_stop_the_rest_at_the_budget() {
    in_lab(with_workers(5).path(), |lab| {
        let hold = lab.hold(&["before", "--node", "w1", "--call", "Reboot"]);
        let mut reip = lab.spawn_reip(&[
            &lab.mapping,
            "--yes",
            "--strategy",
            "together",
            "--max-failures",
            "1",
        ]);
        hold.wait_on(&mut reip).unwrap();
        reip.kill();
        // A foreign config fails a step at once, where a dead worker would take the whole timeout.
        let originals = ["192.168.1.112", "192.168.1.114"].map(|worker| {
            let original = lab.config(worker);
            lab.talosctl_at(worker, &["patch", "mc", "-p", "machine: {nodeLabels: {a: b}}"])
                .success();
            (worker, original)
        });
        unattended(lab, &["resume"]).exits(1).says("w2 has a config that reip did not make");
        let rebooted = |worker| lab.log().contains(&format!("{worker}: reboot begins"));
        assert_eq!(["w1", "w2", "w3", "w4", "w5"].map(rebooted), [true, false, true, false, false]);

        for (worker, original) in originals {
            std::fs::write("original.yaml", original).unwrap();
            lab.talosctl_at(worker, &["apply-config", "-f", "original.yaml"]).success();
        }
        unattended(lab, &["resume"]).success();
    });
}

#[test]
fn together_goes_on_without_the_member_that_gave_the_snapshot() {
    in_lab("vip", |lab| {
        let hold = lab.hold(&["before", "--call", "Reboot"]);
        let mut reip = lab.spawn_reip(&[&lab.mapping, "--yes", "--strategy", "together"]);
        hold.wait_on(&mut reip).unwrap();
        reip.kill();
        let snapshot = calls(lab).into_iter().next().unwrap();
        let lost = snapshot.strip_suffix(" EtcdSnapshot").unwrap();
        lab.world(&["power", "off", lost]);

        // Those of the three nodes that are left, and the VIP.
        unattended(lab, &["resume", "--fenced", lost]).success().says("4 old addresses removed");
        let members = lab.members("192.168.10.100");
        assert_eq!(members.len(), 2);
        assert!(
            members
                .iter()
                .all(|member| member.name != lost && member.peer_urls[0].contains("192.168.10."))
        );
        lab.talosctl_at("192.168.10.11", &["version"]).success();
    });
}
