//! A run that ends while it writes leaves no copy that Git would stage.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use reip::state::{replace, scratch};

use super::checkout::Checkout;

const MAPPING: &str = "10.0.0.1: 10.0.1.1";

/// With a limit on the size of files, the kernel ends a process as abruptly as SIGKILL does.
fn kill_in_a_write(repo: &Checkout, program: &Path, arguments: &str) {
    let line = format!("ulimit -c 0; ulimit -f 1; IS_VICTIM=1 exec \"$0\" {arguments}");
    let ended = repo.command("sh".as_ref(), "-c").arg(line).arg(program).output().unwrap();
    assert!(ended.status.signal().is_some(), "{ended:?}");
}

/// This is how a talosconfig, a kubeconfig, a state file and a saved plan are written.
#[test]
fn a_killed_replacement_leaves_nothing_to_stage_and_the_next_one_cleans_up() {
    if std::env::var_os("IS_VICTIM").is_some() {
        return replace("talosconfig".as_ref(), &[b'k'; 1 << 16]).unwrap();
    }
    let repo = Checkout::new(MAPPING, "-- .gitignore --\ntalosconfig\n");
    let in_use = scratch(&repo.file("state")).unwrap();
    kill_in_a_write(&repo, &std::env::current_exe().unwrap(), "a_killed_replacement");
    let copies = || repo.stored().values().filter(|text| text.starts_with('k')).count();
    assert_eq!((copies(), &*repo.tool("git add --dry-run .")), (1, ""));
    replace(&repo.file("talosconfig"), b"new").unwrap();
    assert!(copies() == 0 && in_use.path().exists());
}

#[test]
fn a_killed_rewrite_leaves_nothing_to_stage_and_the_next_one_cleans_up() {
    let repo = Checkout::new(MAPPING, "-- configs/.gitignore --\ncp1.yaml\n");
    repo.write("configs/cp1.yaml", format!("key: SECRET\nip: 10.0.0.1\n{}", "#\n".repeat(5000)));
    kill_in_a_write(&repo, env!("CARGO_BIN_EXE_reip").as_ref(), "rewrite ../map configs -i");
    let with_secret = || repo.stored().values().filter(|text| text.contains("SECRET")).count();
    assert_eq!(with_secret(), 2);
    assert_eq!(repo.tool("git add --dry-run ."), "");

    // This run has no file to replace in that folder.
    let ran = repo.reip("rewrite", ". -i");
    assert!(!ran.err.contains("draft"), "{}", ran.err);
    assert_eq!(fs::read_dir(repo.file("configs")).unwrap().count(), 2);
}

#[test]
fn a_draft_of_an_earlier_release_is_named() {
    let repo = Checkout::new(MAPPING, "-- .reip-aB3xYz --\nkey\n-- .reip-config --\nmine\n");
    let scan = repo.reip("scan", ".");
    assert!(
        scan.status == 2 && scan.err.contains(".reip-aB3xYz: looks like a copy"),
        "{}",
        scan.err
    );
    assert!(!scan.err.contains(".reip-config"));
}
