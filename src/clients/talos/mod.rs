//! A thin client for the Talos machine API.

mod client;
mod connection;
mod error;
mod host;
mod machine;
mod resources;
mod talosconfig;
mod tls;

pub use client::Client;
pub use connection::{Channel, Connection};
pub use error::Error;
pub use host::ETCD_FOLDER;
pub use machine::{ApplyMode, Build, EtcdService, TRY_TIMEOUT};
pub use resources::{Kind, Versioned, address, kind, prefix};
pub use talosconfig::{Talosconfig, Target};
pub use tls::Credentials;
