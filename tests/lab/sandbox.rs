//! `reip lab run` as a wrapper around a command.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::support::{eventually, in_lab, reip, run, spawn};

fn shell_in_lab(folder: &Path, script: &str) -> Command {
    let mut lab = reip();
    // Tests that were started in the background ignore Ctrl-C, and a shell cannot undo that.
    lab.args(["lab", "run", "single-node", "--", "env", "--default-signal=INT"]);
    lab.args(["sh", "-c", script]).current_dir(folder);
    lab.env("TMPDIR", folder).env("HOME", folder);
    lab
}

/// Everything in a lab inherits its working directory.
fn processes_in(folder: &Path) -> Vec<String> {
    let processes = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    let inside = processes
        .filter(|process| fs::read_link(process.join("cwd")).is_ok_and(|cwd| cwd == folder));
    inside.filter_map(|process| fs::read_to_string(process.join("comm")).ok()).collect()
}

#[test]
fn sigkill_leaves_no_process_and_no_file() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path().canonicalize().unwrap();
    let lab = spawn(&mut shell_in_lab(&folder, "sleep 300 & echo $TALOSCONFIG; wait"));
    eventually("the command runs", || lab.stdout().ends_with('\n'));
    assert!(processes_in(&folder).contains(&"etcd\n".into()));

    let talosconfig = lab.kill().stdout;
    eventually("every process is gone", || processes_in(&folder).is_empty());
    assert!(!Path::new(talosconfig.trim()).exists());
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn ctrl_c_reaches_the_command_alone_and_its_status_comes_back() {
    let folder = tempfile::tempdir().unwrap();
    let script = "trap 'talosctl etcd status >status; exit 7' INT; echo ready; sleep 300 & wait";
    let lab = spawn(shell_in_lab(folder.path(), script).process_group(0));
    eventually("the command runs", || lab.stdout() == "ready\n");
    killpg(Pid::from_raw(lab.id().try_into().unwrap()), Signal::SIGINT).unwrap();
    lab.wait().exits(7);
    assert!(fs::read_to_string(folder.path().join("status")).unwrap().contains("192.168.1.101"));
}

#[test]
fn mistakes_are_refused_with_their_fix() {
    run(reip().args(["lab", "run", "three-nods", "--", "true"])).exits(2).says("three-nodes");
    run(reip().args(["lab", "carry"])).exits(2).says("only under `reip lab run");

    // Away from the checkout and its tools.
    let folder = tempfile::tempdir().unwrap();
    let (built, lone) = (env!("CARGO_BIN_EXE_reip"), folder.path().join("reip"));
    if fs::hard_link(built, &lone).is_err() {
        run(Command::new("cp").arg(built).arg(&lone)).success();
    }
    let mut lab = Command::new(lone);
    lab.args(["lab", "run", "single-node", "--", "true"]).env_clear().env("PATH", folder.path());
    run(&mut lab).exits(2).says("needs etcd 3.5").says("make tools");
}

#[test]
fn it_never_builds_on_a_network_that_is_in_use() {
    in_lab("single-node", |lab| {
        lab.reip(&["lab", "stage", "world", "1", "single-node"])
            .exits(2)
            .says("not in a fresh network namespace");
    });
}
