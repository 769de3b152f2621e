//! Talos checks only a config's syntax. These checks ask whether the cluster would still work.
//!
//! A fault that the cluster has today and lives with is not held against the move.

mod addresses;
mod cluster;
mod filters;
mod firewall;
mod kubernetes;
mod links;
mod ranges;
mod routes;
mod servers;

use std::collections::BTreeMap;

use super::{Finding, Request, Target};
use crate::model::NodeName;

pub(super) use links::stale_gateways;

/// What can be said without the new configs.
pub(super) fn before(request: &Request<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    cluster::check(request.inventory, request.options, &mut findings);
    addresses::check(request, &mut findings);
    findings
}

pub(super) fn after(request: &Request<'_>, targets: &[Target<'_>]) -> Vec<Finding> {
    let mut findings = of_links(request, targets);
    servers::check(request, targets, &mut findings);
    filters::check(targets, &mut findings);
    firewall::check(request, targets, &mut findings);
    ranges::check(request, targets, &mut findings);
    kubernetes::check(request, targets, &mut findings);
    findings
}

/// The checks that a recovery makes too: without these, a node would not come back at all.
pub(super) fn of_links(request: &Request<'_>, targets: &[Target<'_>]) -> Vec<Finding> {
    let mut findings = Vec::new();
    links::check(request, targets, &mut findings);
    routes::check(request, targets, &mut findings);
    findings
}

/// The nodes that share each problem, so that it is reported once.
fn shared<'t, 'a, K: Ord, P: IntoIterator<Item = K>>(
    targets: &'t [Target<'a>],
    problems: impl Fn(&'t Target<'a>) -> P,
) -> BTreeMap<K, Vec<NodeName>> {
    let mut shared: BTreeMap<K, Vec<NodeName>> = BTreeMap::new();
    for target in targets {
        for problem in problems(target) {
            let nodes = shared.entry(problem).or_default();
            if nodes.last() != Some(target.name()) {
                nodes.push(target.name().clone());
            }
        }
    }
    shared
}
