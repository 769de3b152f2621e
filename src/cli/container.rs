//! `reip rehearse` where there is no lab: the same command line, run by the reip in a Linux container.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io::IsTerminal;
use std::path::{Component, Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, io};

use anyhow::anyhow;

use crate::clients::talos::Talosconfig;
use crate::model::{Outcome, Stop, refuse};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const FLAG: &str = "--container";
/// podman passes on the proxy's variables by itself.
const OPTIONS: [&str; 8] = [
    "--rm",
    "--init",
    "--interactive",
    // No registry has this image, so whatever a pull found would be a stranger's.
    "--pull=never",
    // It reads the cluster as this computer would.
    "--network=host",
    // The lab makes namespaces of its own, and reads files that SELinux has not labelled for containers.
    "--security-opt=seccomp=unconfined",
    "--security-opt=apparmor=unconfined",
    "--security-opt=label=disable",
];
/// The container needs its own of these.
const SYSTEM: [&str; 8] = ["/", "/bin", "/dev", "/etc", "/lib", "/proc", "/usr", "/usr/local/bin"];

pub fn rehearse() -> Outcome {
    let words = Vec::from_iter(env::args_os().skip(1).filter(|word| word != FLAG));
    if words.iter().any(|word| word.to_string_lossy().split('=').next() == Some("--on")) {
        refuse!(
            "--on does not run in a container. Run `reip apply`, `reip verify` and `reip rollback` with --context instead"
        );
    }
    let image = format!("localhost/reip:{VERSION}");
    match Command::new("podman").args(["image", "exists", &image]).status().map(|own| own.code()) {
        Ok(Some(0)) => {}
        Ok(Some(1)) => refuse!(
            "podman has no image {image}. Unpack the Linux archive of this release, and run \
             `podman build -t reip:{VERSION} .` in its folder. In a checkout, run `make image`"
        ),
        Ok(_) => refuse!("podman does not work. On macOS, run `podman machine start` first"),
        Err(error) => refuse!(
            "this rehearsal runs in a Linux container, and podman cannot be started: {error}. Install podman, or \
             rehearse on a Linux computer"
        ),
    }
    let here = env::current_dir().map_err(Stop::refused)?;
    let mut podman = Command::new("podman");
    podman.arg("run").args(OPTIONS).arg("--workdir").arg(&here);
    podman.args(
        [io::stdin().is_terminal(), io::stdout().is_terminal()]
            .iter()
            .all(|own| *own)
            .then_some("--tty"),
    );
    for folder in folders(&here, &words) {
        podman.arg(volume(&folder, &folder, "rw")?);
    }
    if let Ok(file) = Talosconfig::usual_path().and_then(|path| Ok(path.canonicalize()?)) {
        podman
            .arg(volume(&file, Path::new("/talosconfig"), "ro")?)
            .arg("--env=TALOSCONFIG=/talosconfig");
    }
    match podman.args([&image, "reip"]).args(words).status().map_err(Stop::refused)?.code() {
        Some(status @ 0..=3) => Ok(ExitCode::from(status as u8)),
        _ => refuse!("the container ended before any verdict"),
    }
}

/// The working folder, and the folders of whatever files the words may name. A file that is written
/// anywhere else would vanish with the container.
fn folders(here: &Path, words: &[OsString]) -> BTreeSet<PathBuf> {
    let value = |word: &'_ OsString| match word
        .to_str()
        .and_then(|own| own.strip_prefix("--")?.split_once('='))
    {
        Some((_, value)) => here.join(value),
        None => here.join(word),
    };
    let paths =
        words.iter().map(value).flat_map(|path| path.canonicalize().into_iter().chain([path]));
    let nearest =
        paths.filter_map(|path| Some(path.ancestors().find(|own| own.is_dir())?.to_owned()));
    nearest.map(without_dots).chain([here.into()]).collect()
}

/// podman refuses a folder that it is given twice, however that is spelled.
fn without_dots(path: PathBuf) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut plain, part| {
        if part == Component::ParentDir {
            plain.pop();
        } else {
            plain.push(part);
        }
        plain
    })
}

fn volume(outside: &Path, inside: &Path, mode: &str) -> Result<OsString, Stop> {
    let is_system =
        inside.canonicalize().is_ok_and(|own| SYSTEM.iter().any(|system| own == Path::new(system)));
    if is_system || outside.as_os_str().as_encoded_bytes().contains(&b':') {
        let cause =
            anyhow!("{} cannot be shared with a container. Use another folder", outside.display());
        return Err(Stop::refused(cause));
    }
    let parts = [outside.as_os_str(), inside.as_os_str(), OsStr::new(mode)];
    Ok(OsString::from_iter([OsStr::new("--volume="), &parts.join(OsStr::new(":"))]))
}
