//! A run changes a cluster only while it has its mark there.

use std::fs;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{OLD, assert_holds, write};
use crate::Evidence;
use crate::support::{in_lab, run, tool};

#[test]
fn a_run_that_sleeps_through_a_takeover_changes_nothing_when_it_wakes() {
    in_lab("single-node", |lab| {
        write(lab, OLD[0], "before", 3);
        lab.talosctl_at(OLD[0], &["etcd", "snapshot", "etcd.snapshot"]).success();
        let mut sleeper = lab.spawn_reip(&["restore", "--snapshot=etcd.snapshot", "--yes"]);
        // It sleeps while a pod sets the data aside, so its next call would take that pod away.
        let has_sent_the_pod = |log: String| {
            let (_, stopped) = log.split_once("call Reboot")?;
            stopped.split_once("cp1: booting")?.1.contains("config applied").then_some(())
        };
        while has_sent_the_pod(lab.log()).is_none() {
            assert!(sleeper.is_running(), "{}", sleeper.stderr());
            std::thread::sleep(Duration::from_millis(10));
        }
        let pid = Pid::from_raw(sleeper.id().try_into().unwrap());
        kill(pid, Signal::SIGSTOP).unwrap();

        fs::create_dir("copy").unwrap();
        run(tool("cp").args(["-r", "reip-state.json", "reip-state.d", "copy"])).success();
        lab.reip(&["resume", "--state=copy/reip-state.json", "--yes"]).success();
        let (config, calls) = (lab.config(OLD[0]), lab.changing_calls());

        kill(pid, Signal::SIGCONT).unwrap();
        let woken = sleeper.wait();
        assert!(lab.config(OLD[0]) == config, "the config has changed: {woken}");
        assert_eq!(lab.changing_calls(), calls, "{woken}");
        woken.exits(1);
        lab.power_cycle(&OLD[..1]);
        assert_holds(lab, &OLD[..1], &[("before", 3)]);
    });
}

#[test]
fn a_run_that_cannot_mark_the_cluster_is_refused() {
    in_lab("single-node", |lab| {
        for key in ["0x0c", "0x0d", "0x0e"] {
            lab.talosctl_at(OLD[0], &["meta", "write", key, "rack 7"]).success();
        }
        let calls = lab.changing_calls();
        let refused = lab.reip(&["apply", &lab.mapping, "--yes"]);
        assert_eq!(lab.changing_calls(), calls, "{refused}");
        refused.exits(2).says("talosctl meta delete");

        lab.talosctl_at(OLD[0], &["meta", "delete", "0x0d"]).success();
        lab.reip(&["apply", &lab.mapping, "--yes"]).success();
        lab.assert_voters(&crate::NEW[..1]);
    });
}
