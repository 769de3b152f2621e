//! What a person meets: reports, the terminal, the help and the manual.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[cfg(target_os = "linux")]
mod container;
#[cfg(target_os = "linux")]
mod contexts;
#[cfg(target_os = "linux")]
mod manual;
#[cfg(target_os = "linux")]
mod moving;
mod reports;
mod schema;
#[allow(dead_code)]
#[path = "../plan/site.rs"]
mod site;
#[path = "../support/mod.rs"]
mod support;
#[cfg(target_os = "linux")]
mod verdicts;
