//! A model check of the real planner and step logic. See docs/contributing/model-check.md.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod check;
mod harm;
mod intern;
mod safe;
mod scenario;
mod system;
mod tool;
mod unsafe_plans;
mod world;
