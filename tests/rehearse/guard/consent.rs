//! A yes is for the loss that was shown, and nothing is forced without one.

use std::fs;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{OLD, assert_holds, kill_at, was_forced, write, written};
use crate::support::{eventually, in_lab, variant};
use crate::{Evidence, NEW};

#[test]
fn a_killed_rebuild_does_not_go_on_once_quorum_has_taken_writes() {
    in_lab("talos-1.7", |lab| {
        write(lab, OLD[0], "before", 3);
        for node in ["cp1", "cp2", "cp3"] {
            lab.world(&["fault", "partition", "--node", node]);
        }
        eventually("Talos finds each etcd unhealthy", || {
            OLD.iter().all(|at| lab.talosctl_at(at, &["service", "etcd"]).stdout.contains("Fail"))
        });
        kill_at(lab, &["before", "--call", "ApplyConfiguration"], &["rescue", "--rebuild"]);
        lab.world(&["repair"]);
        write(lab, OLD[1], "later", 5);
        let all = [("before", 3), ("later", 5)];
        assert_holds(lab, &OLD, &all);

        let calls = lab.changing_calls();
        let resume = lab.reip(&["resume", "--yes"]);
        assert_holds(lab, &OLD, &all);
        assert_eq!(lab.changing_calls(), calls, "{resume}");
        resume.exits(2).says("etcd has quorum again").says("Next: Run `reip rescue`");
        lab.reip(&["rescue", "--yes"]).success();
        assert_holds(lab, &OLD, &all);
    });
}

/// etcd notes that a write is committed only with its next write to disk.
#[test]
fn a_write_that_is_only_in_the_log_is_not_forced_away_unasked() {
    // Otherwise the power would have to fail within 100 ms of the write.
    let late =
        "config: {controlplane: [{cluster: {etcd: {extraArgs: {backend-batch-interval: 1h}}}}]}";
    in_lab(variant("three-nodes", late).path(), |lab| {
        let hold = ["before", "--node", "cp3", "--call", "EtcdLeaveCluster"];
        kill_at(lab, &hold, &["apply", &lab.mapping]);
        write(lab, OLD[0], "acknowledged", 21);
        lab.world(&["power", "off", "cp1", "cp3"]);
        lab.world(&["power", "on", "cp1"]);
        eventually("cp1 answers", || lab.talosctl_at(OLD[0], &["version"]).ok());

        let stop = lab.reip(&["resume", "--fenced=cp3", "--yes"]);
        assert!(!was_forced(lab), "{stop}");
        stop.exits(3).says("in its log, which may have been acknowledged");
        lab.reip(&["resume"]).exits(2).says("If you go on, etcd on cp1 has not applied");
        assert!(!was_forced(lab));

        // The snapshot is from before these writes.
        let fallback = ["resume", "--yes", "--timeout=1s", "--fallback=restore"];
        lab.reip(&fallback).exits(1).says("not restoring: ");
        assert!(!lab.log().contains("call EtcdRecover"));

        // The yes that the fallback's run was given is for this loss.
        lab.reip(&["resume", "--yes"]).success();
        lab.assert_voters(&NEW[..2]);
        assert!(was_forced(lab) && written(lab, NEW[1], "acknowledged") >= 20);
    });
}

/// The lab has a PID namespace, so `/proc` shows only its own processes.
fn etcd_of(node: &str) -> Pid {
    let mut processes = fs::read_dir("/proc").unwrap().filter_map(|entry| {
        let entry = entry.ok()?;
        let command = fs::read_to_string(entry.path().join("cmdline")).ok()?;
        let pid = entry.file_name().to_str()?.parse().ok()?;
        command.contains(&format!("\0--name={node}\0")).then(|| Pid::from_raw(pid))
    });
    processes.next().expect("its etcd runs")
}

#[test]
fn a_lone_member_that_is_only_slow_is_waited_for() {
    in_lab("three-nodes", |lab| {
        let hold = ["after", "--node", "cp3", "--call", "EtcdLeaveCluster"];
        kill_at(lab, &hold, &["apply", &lab.mapping]);
        write(lab, OLD[0], "alone", 3);
        let etcd = etcd_of("cp1");
        kill(etcd, Signal::SIGSTOP).unwrap();
        eventually("Talos finds etcd unhealthy", || {
            lab.talosctl_at(OLD[0], &["service", "etcd"]).stdout.contains("Fail")
        });

        let mut resume = lab.spawn_reip(&["resume", "--yes"]);
        eventually("reip has decided", || {
            !resume.is_running()
                || was_forced(lab)
                || resume.stderr().contains("only slow to start")
        });
        assert!(!was_forced(lab), "{}", resume.stderr());
        kill(etcd, Signal::SIGCONT).unwrap();
        resume.wait().success();
        assert!(!was_forced(lab));
        assert_holds(lab, &NEW, &[("alone", 3)]);
    });
}

#[test]
fn a_second_cluster_stops_a_move_until_its_loss_is_shown_and_accepted() {
    in_lab("three-nodes", |lab| {
        write(lab, OLD[0], "real", 3);
        let hold = ["after", "--node", "cp2", "--call", "EtcdLeaveCluster"];
        kill_at(lab, &hold, &["apply", &lab.mapping]);
        eventually("cp2 is bootstrapped", || lab.talosctl_at(OLD[1], &["bootstrap"]).ok());
        write(lab, OLD[1], "other", 2);

        lab.reip(&["resume", "--yes"]).exits(2).says("cp2 holds 2 keys").says("--data-from NODE");
        lab.reip(&["rescue", "--data-from=cp1"]).exits(2).says("etcd on cp2 serves 2 keys");
        assert_eq!(written(lab, OLD[1], "other"), 2);

        let end = lab.reip(&["rescue", "--data-from=cp1", "--yes"]).says("cp2 keeps its old etcd");
        assert!(!end.stdout.contains("To delete it"), "{end}");
        end.exits(3).says("Finish it with `reip resume`");
        lab.reip(&["resume", "--yes"]).success();
        assert_holds(lab, &NEW, &[("real", 3), ("other", 0)]);
    });
}
