//! Moves a running Talos cluster to new IP addresses.
//!
//! The modules are listed bottom first, and each imports only those before it. `docs/architecture.md`
//! says what each is for.

pub mod proto;

pub mod model;

pub mod mapping;

pub mod config;

pub mod guard;

pub mod engine;

pub mod clients;

pub mod state;

pub mod kubernetes;

pub mod talos_move;

pub mod conformance;

pub mod capi;

mod files;

pub mod output;

#[cfg(target_os = "linux")]
pub mod lab;

#[cfg(target_os = "linux")]
pub mod rehearse;

pub mod cli;
