//! Each fault bites, and reip finishes by itself or on its own advice. Faults that do not get in
//! each other's way share a lab.

use crate::rehearse;
use crate::support::{eventually, in_lab};
use crate::{Evidence, IMPATIENT, NEW};

#[test]
fn what_reip_settles_by_looking_again() {
    let faults = [
        "etcd-port-closed",
        "truncated-snapshot",
        "hang, call: apply, to: cp1, lasts: 2",
        "leader-change, node: cp2",
        "leader-change, when: after, call: forfeit, to: cp2",
        "lost-reply, call: leave, to: cp2",
        "reboot, when: after, call: leave, to: cp3",
        "lost-reply, call: reboot, to: cp1",
    ];
    let rehearsal = rehearse("three-nodes", &faults, &[])
        .passes(faults.len())
        .shows("downloading a snapshot from cp1: ")
        .shows("applying a config that pins etcd and the kubelet to their address to cp1: ")
        .shows("making cp2 leave etcd: ")
        .shows("rebooting cp1: ")
        .shows("2379");
    let output = &rehearsal.output;
    assert!(
        output.stderr.matches("moving etcd's leadership away from cp2\n").count() >= 2,
        "{output}"
    );
    assert_eq!(rehearsal.verdict.runs.len(), 1, "{output}");
}

/// Unless the others elect first, etcd loses the removal and the Leave fails at Talos's limit.
#[test]
fn the_leader_may_die_just_as_a_leave_begins() {
    let faults =
        ["leader-change, node: cp3", "power-cut, when: before, call: leave, node: cp3, lasts: 4"];
    let rehearsal = rehearse("three-nodes", &faults, &[]).passes(faults.len());
    assert_eq!(rehearsal.verdict.runs.len(), 1, "{}", rehearsal.output);
}

#[test]
fn what_the_operator_must_repair() {
    let faults = [
        "no-gateway, address: 192.168.10.254",
        "disk-full, when: after, call: leave, to: cp2",
        "power-cut, when: after, call: reboot, to: cp1, delay: 0.2",
        "partition, when: after, call: reboot, to: cp3",
    ];
    rehearse("three-nodes", &faults, &["--", IMPATIENT])
        .passes(faults.len())
        .shows("nothing on the new network has the gateway's address")
        .shows("Make room beside the state file")
        .shows("cp1 is on and cabled")
        .shows("of waiting for cp3 to find etcd");
}

/// The write that fails is the one that ends the step.
#[test]
fn the_disk_may_fill_while_a_node_boots() {
    let faults = ["disk-full, when: after, call: reboot, to: cp1, delay: 0.5"];
    rehearse("three-nodes", &faults, &[]).passes(1).shows("Make room beside the state file");
}

#[test]
fn a_joiner_that_gets_in_just_before_its_reboot_comes_back_with_etcd_off() {
    in_lab("three-nodes", |lab| {
        lab.world(&["fault", "partition", "--when", "after", "--call", "reboot", "--to", "cp3"]);
        let stop = lab.reip(&["apply", &lab.mapping, "--yes", IMPATIENT]);
        lab.resume_until(stop, "waiting for cp3 to find etcd");

        let hold = lab.hold(&["before", "--node", "cp3", "--call", "Reboot"]);
        let patient = ["resume", "--yes", "--timeout=150s"];
        let mut resume = lab.spawn_reip(&patient);
        hold.wait_on(&mut resume).unwrap_or_else(|| panic!("{}", resume.stderr()));
        resume.kill();
        lab.world(&["repair"]);
        eventually("cp3 is admitted", || lab.log().contains("etcd starts as cp3 with Existing"));
        let before = lab.log().len();
        // The call that was held.
        lab.talosctl_at(NEW[2], &["reboot", "--wait=false"]).success();
        eventually("cp3 boots", || lab.log()[before..].contains("cp3: booting"));

        lab.reip(&patient).success();
        let log = lab.log();
        let (_, boot) = log[before..].split_once("cp3: booting").unwrap();
        let (with_old_data, _) = boot.split_once("cp3: container of").unwrap();
        assert!(!with_old_data.contains("etcd starts as cp3"), "{with_old_data}");
        lab.assert_voters(&NEW);
        assert!(!lab.audit().split);
    });
}

#[test]
fn a_member_that_never_returns_is_fenced() {
    let faults =
        ["kill, when: midway, to: cp2", "death, when: after, call: reboot, to: cp3, delay: 0.2"];
    let rehearsal = rehearse("three-nodes", &faults, &["--", IMPATIENT])
        .passes(faults.len())
        .shows("cp2 keeps its old etcd data")
        .shows("operator: reip resume --fenced cp3");
    assert_eq!(rehearsal.verdict.voters.len(), 2);
}

#[test]
fn strangers_are_refused_and_a_gateway_that_leads_nowhere_is_named() {
    in_lab("three-nodes", |lab| {
        // Time comes from the internet, so the gateway must both answer and forward.
        let mapping = std::fs::read_to_string(&lab.mapping).unwrap() + "ntp: [time.example.test]\n";
        std::fs::write("mapping.yaml", mapping).unwrap();
        let apply = ["apply", "mapping.yaml", "--yes"];

        lab.world(&["fault", "plain-host", "--address", NEW[1]]);
        lab.world(&["fault", "foreign-talos", "--address", NEW[2]]);
        let plan = lab.reip(&[&apply[..], &["--json"]].concat()).exits(2);
        let findings: serde_json::Value = serde_json::from_str(&plan.stdout).unwrap();
        let blockers = findings["findings"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["severity"] == "blocker");
        let blockers: String = blockers.map(|blocker| blocker["reason"].to_string()).collect();
        assert!(blockers.contains(NEW[1]) && blockers.contains(NEW[2]), "{plan}");
        assert_eq!(lab.changing_calls(), 0);
        lab.world(&["repair"]);
        eventually("the strangers are forgotten", || lab.reip(&["plan", "mapping.yaml"]).ok());

        lab.world(&["fault", "no-forwarding", "--address", "192.168.10.254"]);
        let stop = lab.reip(&[&apply[..], &[IMPATIENT]].concat());
        lab.resume_until(stop, "NTP server").says("reip resume");
        lab.world(&["repair"]);
        lab.reip(&["resume", "--yes"]).success();
        lab.assert_voters(&NEW);
        assert!(lab.audit().clashes.is_empty());
    });
}
