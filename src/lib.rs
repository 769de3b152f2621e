//! Moves a running Talos cluster to new IP addresses.

pub mod cli;
pub mod config;
#[cfg(target_os = "linux")]
pub mod lab;
pub mod mapping;
pub mod net;
pub mod proto;
pub mod scan;
pub mod snapshot;
