//! What reip asks of podman. `make check-dist` rehearses with the real one.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use tempfile::TempDir;

use crate::support::{Output, reip, run};

/// With a podman that ends `image exists` and `run` with these statuses, and prints what it is to run.
fn rehearse(folder: &TempDir, [exists, status]: [u8; 2], words: &[&str]) -> Output {
    let (root, podman) = (folder.path(), folder.path().join("podman"));
    let script =
        format!("#!/bin/sh\n[ $1 = image ] && exit {exists}\necho \"$@\"\nexit {status}\n");
    // A file that this process has open for writing cannot be run.
    run(crate::support::tool("sh")
        .args(["-c", "printf %s \"$1\" > \"$0\""])
        .arg(&podman)
        .arg(script))
    .success();
    fs::set_permissions(podman, fs::Permissions::from_mode(0o755)).unwrap();
    ["here", "reports"].iter().for_each(|own| fs::create_dir_all(root.join(own)).unwrap());
    fs::write(root.join("talosconfig"), "").unwrap();
    let mut command = reip();
    command.env("PATH", root).env("TALOSCONFIG", root.join("talosconfig"));
    run(command.current_dir(root.join("here")).args(["rehearse", "--container"]).args(words))
}

#[test]
fn the_container_gets_the_command_its_folders_and_the_talosconfig_to_read() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().canonicalize().unwrap().display().to_string();
    let report = format!("--report={root}/reports/move.html");
    rehearse(&folder, [0, 1], &["mapping.yaml", &report])
        .exits(1)
        .says("--pull=never")
        .says(&format!("--workdir {root}/here"))
        .says(&format!("--volume={root}/here:{root}/here:rw"))
        .says(&format!("--volume={root}/reports:{root}/reports:rw"))
        .says(&format!("--volume={root}/talosconfig:/talosconfig:ro"))
        .says(&format!("reip rehearse mapping.yaml {report}"));
}

#[test]
fn a_folder_is_shared_once_however_it_is_spelled() {
    let folder = tempfile::tempdir().unwrap();
    let said = rehearse(&folder, [0, 0], &["../talosconfig", "--keep=../here/."]).success().stdout;
    assert_eq!(said.matches(":rw").count(), 2, "{said}");
}

#[test]
fn what_keeps_the_container_from_running_is_named() {
    let folder = tempfile::tempdir().unwrap();
    rehearse(&folder, [1, 0], &[]).exits(2).says("podman build -t reip:");
    rehearse(&folder, [125, 0], &[]).exits(2).says("podman machine start");
    rehearse(&folder, [0, 125], &[]).exits(2).says("before any verdict");
    rehearse(&folder, [0, 0], &["m.yaml", "--on=staging"]).exits(2).says("--on does not run");
    rehearse(&folder, [0, 0], &["/etc/hosts"]).exits(2).says("/etc cannot be shared");
    let without = run(reip().env("PATH", "/nowhere").args(["rehearse", "--container"]));
    without.exits(2).says("Install podman");
}
