//! reip acts on the cluster as it is now, and not as a state file or a plan remembers it.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use crate::kills::kill_at;
use crate::support::{Lab, eventually, in_lab, run, tool};
use crate::witness::{Witness, calls, unattended};

fn copy_state(to: &str) -> String {
    fs::create_dir(to).unwrap();
    run(tool("cp").args(["-r", "reip-state.json", "reip-state.d", to])).success();
    format!("--state={to}/reip-state.json")
}

#[track_caller]
fn is_refused(lab: &Lab, command: &[&str], words: &str) {
    let before = calls(lab);
    unattended(lab, command).exits(2).says(words);
    assert_eq!(calls(lab), before);
}

#[test]
fn an_old_copy_of_the_state_changes_nothing() {
    in_lab("three-nodes", |lab| {
        let witness = Witness::new(lab);
        kill_at(lab, &["before"]).unwrap();
        let first = copy_state("first");
        kill_at(lab, &["before", "--node", "cp3", "--call", "EtcdLeaveCluster"]).unwrap();
        let shrinking = copy_state("shrinking");

        is_refused(lab, &["resume", &first], "Go on with that copy");
        is_refused(
            lab,
            &["apply", &lab.mapping, "--state=new.json"],
            "another run is not finished",
        );
        lab.reip(&["status", "--state=new.json"])
            .success()
            .says("a move from /")
            .says("was at step");

        // The run is dead, so a copy that is up to date may take over from it.
        let elsewhere = copy_state("elsewhere");
        unattended(lab, &["resume", &elsewhere]).success();
        for copy in [&first, &shrinking] {
            is_refused(lab, &["resume", copy], "is out of date");
            is_refused(lab, &["rollback", copy], "is out of date");
            lab.reip(&["status", copy]).success().says("This state file is out of date");
        }
        for node in ["192.168.10.1", "192.168.10.2", "192.168.10.3"] {
            lab.talosctl_at(node, &["meta", "delete", "0x0e"]).success();
        }
        is_refused(lab, &["resume", &first], "the move has already reached cp1");
        is_refused(lab, &["resume", &shrinking], "the move has already reached cp1");
        witness.confirms_the_move();
    });
}

#[test]
fn where_the_newest_copy_is_lost_an_old_one_plans_the_rest_anew() {
    in_lab("three-nodes", |lab| {
        let witness = Witness::new(lab);
        // The operator's own keys stay theirs.
        lab.talosctl_at("192.168.1.101", &["meta", "write", "0x0e", "rack 7"]).success();
        kill_at(lab, &["before", "--call", "ApplyConfiguration"]).unwrap();
        let old = copy_state("old");
        kill_at(lab, &["before", "--node", "cp3", "--call", "Reboot"]).unwrap();
        // cp2 is rebooting, and a new plan needs every node.
        lab.await_reboot("cp2", "192.168.10.2");
        unattended(lab, &["resume", &old, "--take-over"]).success();
        witness.confirms_the_move();
        is_refused(lab, &["resume"], "is out of date");
        lab.talosctl_at("192.168.10.1", &["get", "meta", "0x0e", "-o", "yaml"])
            .success()
            .says("rack 7");
    });
}

#[test]
fn of_two_applies_one_runs_and_a_late_yes_changes_nothing() {
    in_lab("three-nodes", |lab| {
        let witness = Witness::new(lab);
        let mut script = tool("script");
        let command =
            format!("{} apply {} --state=late.json", env!("CARGO_BIN_EXE_reip"), lab.mapping);
        script.args(["--quiet", "--return", "--flush", "--command", &command, "screen"]);
        let mut late = script.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        let screen = || fs::read_to_string("screen").unwrap_or_default();
        eventually("it asks", || screen().contains("Type yes"));

        let hold = lab.hold(&["before", "--call", "EtcdLeaveCluster"]);
        let mut both = ["a.prod", "a.staging"]
            .map(|state| lab.spawn_reip(&["apply", &lab.mapping, "--yes", "--state", state]));
        eventually("one gives way", || both.iter_mut().any(|reip| !reip.is_running()));
        let winner = if both[0].is_running() {
            "a.prod"
        } else {
            both.reverse();
            "a.staging"
        };
        let [running, refused] = both;
        refused.wait().exits(2);
        hold.wait();

        // A copy that is up to date, while the run is alive.
        fs::create_dir("copy").unwrap();
        run(tool("cp").args(["-r", winner, &format!("{winner}.files"), "copy"])).success();
        is_refused(lab, &["resume", &format!("--state=copy/{winner}")], "another reip is at work");
        running.kill();
        unattended(lab, &["resume", "--state", winner]).success();

        let before = calls(lab);
        late.stdin.take().unwrap().write_all(b"yes\n").unwrap();
        assert_eq!(late.wait().unwrap().code(), Some(2), "{}", screen());
        assert!(screen().contains("since the plan was shown"), "{}", screen());
        assert_eq!(calls(lab), before);
        witness.confirms_the_move();
    });
}

#[test]
fn git_finds_no_secret_and_a_rollback_keeps_what_was_changed_since() {
    in_lab("three-nodes", |lab| {
        let original = lab.config("192.168.1.102");
        fs::copy(&lab.talosconfig, "talosconfig").unwrap();
        let git = |args: &[&str]| run(tool("git").args(args)).success().stdout;
        git(&["init"]);
        unattended(lab, &["apply", &lab.mapping, "--talosconfig=talosconfig"]).success();
        git(&["add", "."]);
        assert_eq!(git(&["ls-files"]), "reip-state.json\ntalosconfig\n");

        lab.patch("192.168.10.2", "machine: {nodeLabels: {zone: a}}");
        lab.patch(
            "192.168.10.3",
            "cluster: {controlPlane: {endpoint: 'https://192.168.10.3:6443'}}",
        );
        is_refused(lab, &["rollback"], "cluster.controlPlane.endpoint");
        lab.patch(
            "192.168.10.3",
            "cluster: {controlPlane: {endpoint: 'https://192.168.10.1:6443'}}",
        );
        unattended(lab, &["rollback"]).success();
        let config = lab.config("192.168.1.102");
        assert!(config.contains("zone: a") && !config.contains("192.168.10."));
        assert_eq!(
            config.contains("service-account-issuer"),
            original.contains("service-account-issuer")
        );
        assert_eq!(lab.members("192.168.1.102").len(), 3);
    });
}

#[test]
fn ctrl_c_never_starts_the_fallback() {
    in_lab("survivor-dies", |lab| {
        lab.reip(&["apply", &lab.mapping, "--yes", "--timeout=20s"]).exits(1);
        let resume = lab.spawn_reip(&["resume", "--yes", "--fallback=restore", "--allow-wipe"]);
        eventually("it waits", || {
            ["waiting for", "is rebooting"].iter().any(|own| resume.stderr().contains(own))
        });
        resume.interrupt();
        let stop = resume.wait().exits(1).says("interrupted at a safe point");
        assert!(!stop.stderr.contains("Falling back"), "{stop}");
    });
}
