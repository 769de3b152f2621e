//! Points the operator's kubeconfig at the new addresses.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::clients::kube::Credentials;
use crate::config::{Authority, replace_servers};
use crate::kubernetes::desired::{Addresses, DesiredState};
use crate::model::Url;
use crate::state::user_file;

/// Says what it did, if there is such a file. A failure is only reported.
pub fn update(
    path: &Path,
    credentials: &Credentials,
    (desired, addresses): (&DesiredState, &Addresses),
    old: &Path,
) -> Option<String> {
    // Another cluster may well have the same private address.
    let is_ours = |authority: Authority<'_>| {
        let certificates = match authority {
            Authority::Data(data) => BASE64_STANDARD.decode(data).ok(),
            Authority::File(file) => fs::read(path.with_file_name("").join(file)).ok(),
        };
        certificates.is_some_and(|certificates| credentials.trusts(&certificates))
    };
    let change = |old: &str| {
        Ok(replace_servers(old, is_ours, |server| successor(server, desired, addresses))?)
    };
    let shown = path.display();
    path.exists().then(|| match user_file::edit(path, old, change) {
        Ok(true) => format!("{shown} has the new server; the old file is {}", old.display()),
        Ok(false) => format!("{shown} has no old server of this cluster"),
        Err(error) => format!("could not update {shown} ({error}): use `talosctl kubeconfig`"),
    })
}

fn successor(server: &Url, desired: &DesiredState, addresses: &Addresses) -> Option<Url> {
    if desired.former_endpoints.contains(server) {
        return Some(desired.endpoint.clone());
    }
    let address = addresses.moved.get(&server.host().address()?)?;
    format!("https://{}", SocketAddr::new(*address, server.port().unwrap_or(443))).parse().ok()
}
