//! `reip capi` against a real API server, real webhooks and stand-in controllers.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[path = "../support/mod.rs"]
mod support;

mod dns;
mod killing;
mod lab;
mod overrides;
mod owned;
mod pools;
mod refusals;
mod stops;
