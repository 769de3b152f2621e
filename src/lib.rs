//! Moves a running Talos cluster to new IP addresses.

pub mod capi;
pub mod cli;
pub mod cluster;
pub mod config;
pub mod drive;
pub mod etcd;
pub mod job;
pub mod kube;
#[cfg(target_os = "linux")]
pub mod lab;
pub mod mapping;
pub mod net;
pub mod plan;
pub mod proto;
#[cfg(target_os = "linux")]
pub mod rehearse;
pub mod report;
pub mod repository;
pub mod run;
pub mod runbook;
pub mod scan;
pub mod snapshot;
pub mod state;
pub mod survey;
pub mod talos;
mod text;
pub mod verify;
mod yaml;
