//! Machine configs, rewritten and edited, with the real talosctl as the judge.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod command;
mod edits;
mod fields;
mod patches;
mod properties;
mod repository;
mod settings;
mod shapes;
mod support;
