//! Writing files so that a power cut leaves the old content or the new.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use tempfile::NamedTempFile;

use super::scratch::{IGNORE_EVERYTHING, RULES_FILE, scratch};

/// The directory that holds `path`.
pub(super) fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Replaces a file's content. It keeps its permissions; a new file is readable by its owner alone.
pub fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    // Renaming over a link would cut it.
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let folder = scratch(&path)?;
    let mut draft = NamedTempFile::new_in(&folder)?;
    draft.write_all(content)?;
    if let Ok(existing) = fs::metadata(&path) {
        draft.as_file().set_permissions(existing.permissions())?;
    }
    commit(draft, &path)
}

pub(super) fn commit(draft: NamedTempFile, path: &Path) -> io::Result<()> {
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    File::open(parent(path))?.sync_all()
}

/// The space left on the file system that holds, or would hold, `path`.
pub fn free_bytes(path: &Path) -> Option<u64> {
    let stats = nix::sys::statvfs::statvfs(parent(path)).ok()?;
    // The fields' widths differ between systems.
    u64::try_from(u128::from(stats.blocks_available()) * u128::from(stats.fragment_size())).ok()
}

/// Makes Git ignore a folder and all that it holds, in whatever repository it lies.
pub(super) fn hide_from_git(folder: &Path) -> io::Result<()> {
    let (path, everything) = (folder.join(RULES_FILE), IGNORE_EVERYTHING);
    if fs::read(&path).is_ok_and(|rules| rules == everything) {
        Ok(())
    } else {
        replace(&path, everything)
    }
}
