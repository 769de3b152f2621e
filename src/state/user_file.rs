//! Edits one of the operator's own files, keeping the old one. That has keys in it, so it goes into
//! the private folder.

use std::fs;
use std::path::Path;

use super::replace;

/// Says whether there was anything to change.
pub fn edit(
    path: &Path,
    backup: &Path,
    change: impl FnOnce(&str) -> anyhow::Result<String>,
) -> anyhow::Result<bool> {
    let old = fs::read_to_string(path)?;
    // After a kill, doing it twice would undo a swap.
    if fs::read_to_string(backup).is_ok_and(|kept| kept != old) {
        return Ok(true);
    }
    let new = change(&old)?;
    if new == old {
        return Ok(false);
    }
    replace(backup, old.as_bytes())?;
    replace(path, new.as_bytes())?;
    Ok(true)
}
