//! Folders for files that are not finished. Such a file may hold keys, and its name is not the one
//! that the user's `.gitignore` lists, so its folder is hidden from Git before anything is put there.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::{Pid, gethostname};
use tempfile::TempDir;

use super::disk::parent;
use crate::model::Digest;

/// The computer, the process ID and a random part follow.
const PREFIX: &str = ".reip-draft-";
pub(super) const RULES_FILE: &str = ".gitignore";
pub(super) const IGNORE_EVERYTHING: &[u8] = b"*\n";
/// After this long, a folder that another computer made is no longer in use.
const LONGEST_USE: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// Where a process ID means the same process. A container has its own IDs.
static COMPUTER: LazyLock<String> = LazyLock::new(|| {
    let place = (gethostname().ok(), fs::read_link("/proc/self/ns/pid").ok());
    Digest::of(format!("{place:?}")).short()
});

/// A private folder beside `path`, so that files can be renamed out of it. It vanishes when dropped.
/// Drop its files first, or Git could see them for a moment.
pub fn scratch(path: &Path) -> io::Result<TempDir> {
    sweep(parent(path));
    let folder = tempfile::Builder::new()
        .prefix(&format!("{PREFIX}{}-{}-", *COMPUTER, std::process::id()))
        .permissions(Permissions::from_mode(0o700))
        .tempdir_in(parent(path))?;
    let mut rules = File::create_new(folder.path().join(RULES_FILE))?;
    rules.write_all(IGNORE_EVERYTHING)?;
    // After a power cut, no draft may be there without the rules.
    rules.sync_all()?;
    Ok(folder)
}

pub fn is_scratch(name: &OsStr) -> bool {
    maker(name).is_some()
}

fn maker(name: &OsStr) -> Option<(&str, Pid)> {
    let (computer, rest) = name.to_str()?.strip_prefix(PREFIX)?.split_once('-')?;
    Some((computer, Pid::from_raw(rest.split_once('-')?.0.parse().ok()?)))
}

/// Removes the scratch folders that killed runs left in `folder`. One that cannot be removed stays
/// hidden from Git, so that is no error.
pub fn sweep(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let Some((computer, process)) = maker(&name) else { continue };
        let Some(metadata) = entry.metadata().ok().filter(fs::Metadata::is_dir) else { continue };
        let age = metadata.modified().ok().and_then(|time| time.elapsed().ok());
        let has_ended = computer == *COMPUTER && kill(process, None) == Err(Errno::ESRCH);
        if has_ended || age > Some(LONGEST_USE) {
            let _ = remove(&entry.path());
        }
    }
}

/// The rules go last, since this run may be killed too.
fn remove(folder: &Path) -> io::Result<()> {
    let mut files = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    files.sort_by_key(|file| file.file_name() == RULES_FILE);
    files.iter().try_for_each(|file| fs::remove_file(file.path()))?;
    fs::remove_dir(folder)
}
