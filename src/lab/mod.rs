//! A throwaway cluster to try reip against: real namespaces, addresses, TLS and etcd, under an
//! emulated Talos daemon.
//!
//! The lab is reip's opponent. It shares the generated wire types with the rest and nothing else,
//! so that a mistake in reading a machine config cannot be made on both sides at once.

pub mod capi;
mod control;
pub mod fault;
mod generate;
mod inside;
mod intercept;
mod kube;
mod kubernetes;
mod net;
mod pki;
mod sandbox;
pub mod scenario;
mod talos;
mod tools;
pub mod twin;
mod witness;
mod world;
pub(crate) mod yaml;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use control::{Power, Request, SEED_SIZE};
pub use inside::{audit, desk, keep_desk, mapping, strikes, under_writer};
pub use intercept::{Call, Point};
pub use kubernetes::Census;
pub use net::Clash;
pub use sandbox::{Stage, exit_code, run};
pub use scenario::Scenario;
pub use talos::Version;
pub use witness::{Audit, Loss, Member, Seen, Servers, Writes};

/// One node's panic must not take the others with it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
