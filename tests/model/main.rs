//! Talos and etcd in memory (`world`), and two ways to try reip against them.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod exhaustive;
mod harm;
mod intern;
mod scenario;
mod simulation;
mod world;
