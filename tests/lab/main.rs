//! The lab itself: that the real talosctl works against it, and that it punishes what Talos does.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[path = "../support/mod.rs"]
mod support;

mod scenarios;
