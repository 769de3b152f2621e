//! A throwaway cluster to try reip against: real namespaces, addresses, TLS and etcd, under an
//! emulated Talos daemon.
//!
//! The lab is reip's opponent. It shares the generated wire types with the rest and nothing else,
//! so that a mistake in reading a machine config cannot be made on both sides at once.

mod control;
mod generate;
mod intercept;
mod net;
mod pki;
mod sandbox;
pub mod scenario;
mod talos;
mod tools;
mod world;
mod yaml;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use control::{Power, Request};
pub use intercept::{Call, Point};
pub use sandbox::{Stage, run};
pub use scenario::Scenario;
pub use talos::Version;

/// One node's panic must not take the others with it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
