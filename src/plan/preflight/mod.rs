//! Talos checks only a config's syntax. These checks ask whether the cluster would still work.
//!
//! A fault that the cluster has today and lives with is not held against the move.

mod addresses;
mod cluster;
mod filters;
mod firewall;
mod network;

use super::{Finding, Request, Target};

/// What can be said without the new configs.
pub(super) fn before(request: &Request<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    cluster::check(request.inventory, &mut findings);
    addresses::check(request, &mut findings);
    findings
}

pub(super) fn after(request: &Request<'_>, targets: &[Target<'_>]) -> Vec<Finding> {
    let mut findings = Vec::new();
    network::check(request, targets, &mut findings);
    filters::check(targets, &mut findings);
    firewall::check(request, targets, &mut findings);
    findings
}
