//! Edits one of the operator's own files, keeping the old one beside it.

use std::fs;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use crate::state::{replace, stamp};

/// Gives the backup, or `None` if there was nothing to change.
pub(super) fn edit(
    path: &Path,
    run_started: Timestamp,
    change: impl FnOnce(&str) -> anyhow::Result<String>,
) -> anyhow::Result<Option<PathBuf>> {
    let backup = PathBuf::from(format!("{}.before-{}", path.display(), stamp(run_started)));
    let old = fs::read_to_string(path)?;
    // After a kill, doing it twice would undo a swap.
    if fs::read_to_string(&backup).is_ok_and(|kept| kept != old) {
        return Ok(Some(backup));
    }
    let new = change(&old)?;
    if new == old {
        return Ok(None);
    }
    replace(&backup, old.as_bytes())?;
    replace(path, new.as_bytes())?;
    Ok(Some(backup))
}
