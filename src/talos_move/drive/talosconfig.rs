//! Points the operator's talosconfig at the new addresses.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;

use crate::clients::talos::Talosconfig;
use crate::config::replace_hosts_in_context;
use crate::state::user_file;

/// Says what it did. The cluster has moved either way, so a failure is only reported.
pub(super) fn update(
    talosconfig: &Talosconfig,
    moved: &BTreeMap<IpAddr, IpAddr>,
    old: &Path,
) -> String {
    let path = talosconfig.path.display();
    let change = |old: &str| {
        Ok(replace_hosts_in_context(old, &talosconfig.context, |old| moved.get(&old).copied())?)
    };
    match user_file::edit(&talosconfig.path, old, change) {
        Ok(true) => format!("{path} has the new addresses; the old file is {}", old.display()),
        Ok(false) => format!("{path} needs no change"),
        Err(error) => format!(
            "could not update {path} ({error}): use `talosctl config endpoint` and `talosctl config node`"
        ),
    }
}
