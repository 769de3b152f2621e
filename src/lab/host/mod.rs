//! What the lab uses of the machine that it runs on, and the helpers that all of it shares.

pub mod admission;
mod files;
pub mod jail;
mod json;
pub mod kube;
mod log;
pub mod pki;
pub mod tools;
pub mod yaml;

use std::fmt::Debug;
use std::net::IpAddr;

use ipnet::IpNet;

pub use files::{Files, LOGS, replace_file};
pub use json::Json;
pub use log::Log;

pub fn commas<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

/// The name of an enum's variant, in lower case.
pub fn lowercase(variant: impl Debug) -> String {
    format!("{variant:?}").to_lowercase()
}

/// The host in a URL, without the brackets around an IPv6 address.
pub fn host_of(url: &http::Uri) -> Option<&str> {
    Some(url.host()?.trim_matches(['[', ']']))
}

/// Address number `n` of a range.
pub fn nth(range: IpNet, n: u32) -> IpAddr {
    match range.network() {
        IpAddr::V4(first) => IpAddr::V4(first.to_bits().wrapping_add(n).into()),
        IpAddr::V6(first) => IpAddr::V6(first.to_bits().wrapping_add(n.into()).into()),
    }
}
