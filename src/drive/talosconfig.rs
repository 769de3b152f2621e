//! Points the operator's talosconfig at the new addresses.

use std::collections::BTreeMap;
use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use crate::config::replace_hosts_in_context;
use crate::state::{replace, stamp};
use crate::talos::Talosconfig;

/// Says what it did. The cluster has moved either way, so a failure is only reported.
pub(super) fn update(
    talosconfig: &Talosconfig,
    moved: &BTreeMap<IpAddr, IpAddr>,
    run_started: Timestamp,
) -> String {
    let path = talosconfig.path.display();
    let backup = PathBuf::from(format!("{path}.before-{}", stamp(run_started)));
    match rewrite(talosconfig, moved, &backup) {
        Ok(true) => format!("{path} has the new addresses; the old file is {}", backup.display()),
        Ok(false) => format!("{path} needs no change"),
        Err(error) => format!(
            "could not update {path} ({error}): use `talosctl config endpoint` and `talosctl config node`"
        ),
    }
}

fn rewrite(
    talosconfig: &Talosconfig,
    moved: &BTreeMap<IpAddr, IpAddr>,
    backup: &Path,
) -> anyhow::Result<bool> {
    let old = fs::read_to_string(&talosconfig.path)?;
    // After a kill, doing it twice would undo a swap.
    if fs::read_to_string(backup).is_ok_and(|kept| kept != old) {
        return Ok(true);
    }
    let new = replace_hosts_in_context(&old, &talosconfig.context, |address| {
        moved.get(&address).copied()
    })?;
    if new != old {
        replace(backup, old.as_bytes())?;
        replace(&talosconfig.path, new.as_bytes())?;
    }
    Ok(new != old)
}
