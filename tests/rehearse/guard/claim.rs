//! A run changes a cluster only while it has its mark there.

use std::fs;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{OLD, assert_holds, write};
use crate::Evidence;
use crate::support::{eventually, in_lab, run, tool};

#[test]
fn a_run_that_sleeps_through_a_takeover_changes_nothing_when_it_wakes() {
    in_lab("three-nodes", |lab| {
        write(lab, OLD[0], "before", 3);
        // cp3 keeps its data, which a rescue sets aside. It then joins without another reboot.
        let id = format!("{:x}", lab.members(OLD[0])[2].id);
        eventually("cp3 is removed", || {
            lab.etcdctl(OLD[0], &["member", "remove", &id]);
            lab.members(OLD[0]).len() == 2
        });
        eventually("its etcd has failed", || {
            lab.log().contains("cp3: etcd Waiting: Error running")
        });
        let mut sleeper = lab.spawn_reip(&["rescue", "--yes", "--timeout=60s"]);
        // It sleeps while a pod moves the data, so its next call would be the config without that pod.
        let has_sent_the_pod = |log: String| {
            let (_, stopped) = log.split_once("cp3: call Reboot")?;
            stopped.contains("cp3: config applied, mode Try").then_some(())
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
        let (config, calls) = (lab.config(OLD[2]), lab.changing_calls());

        kill(pid, Signal::SIGCONT).unwrap();
        let woken = sleeper.wait();
        assert!(lab.config(OLD[2]) == config, "the config has changed: {woken}");
        assert_eq!(lab.changing_calls(), calls, "{woken}");
        woken.exits(1);
        assert_holds(lab, &OLD, &[("before", 3)]);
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
