//! What changes in each cluster: its DNS servers, and whose machines are replaced from what.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::pools::uses_pool;
use super::{Finding, Request};
use crate::capi::changes::{
    Changes, ClusterChange, DnsChange, PoolMove, Replacement, TemplateCopy, Way,
};
use crate::capi::inventory::provider::{self, NETWORK};
use crate::capi::inventory::{Owner, OwnerKind, bootstrap, pool_references};
use crate::mapping::Mapping;
use crate::model::{Id, Object};

pub fn changes(
    request: Request<'_>,
    changes: &Changes,
    findings: &mut Vec<Finding>,
) -> Vec<ClusterChange> {
    let inventory = request.inventory;
    if request.mapping.nameservers().is_some() && !request.only.is_empty() {
        findings.push(Finding::DnsForSome);
    }
    let mut clusters = Vec::new();
    for cluster in inventory.of_kind("Cluster").map(Object::id).filter(|id| request.includes(id)) {
        let dns = if request.only.is_empty() { dns(request, &cluster, findings) } else { None };
        for owner in inventory.owners_in(&cluster).filter(|_| request.only.is_empty()) {
            let Some((object, old)) = bootstrap::nameservers(inventory, owner) else { continue };
            let (old, new) =
                (Vec::from_iter(old.clone()), servers(request.mapping, &Vec::from_iter(old)));
            if old.iter().any(|server| !new.contains(server)) {
                findings.push(Finding::BootstrapDns { object, old, new });
            }
        }
        let owners = inventory
            .owners_in(&cluster)
            .filter(|owner| request.only.is_empty() || request.only.contains(&owner.id));
        let owners: Vec<_> = owners
            .filter_map(|owner| replacement(request, changes, owner, dns.is_some(), findings))
            .collect();
        if dns.is_some() || !owners.is_empty() {
            clusters.push(ClusterChange { cluster, dns, owners });
        }
    }
    clusters
}

fn dns(request: Request<'_>, cluster: &Id, findings: &mut Vec<Finding>) -> Option<DnsChange> {
    let (inventory, mapping) = (request.inventory, request.mapping);
    let object = inventory.infrastructure(cluster);
    let Some((object, from)) = object.zip(object.and_then(provider::nameservers)) else {
        findings.extend(
            mapping.nameservers().map(|_| Finding::NoDnsField { cluster: cluster.clone() }),
        );
        return None;
    };
    let to = servers(mapping, &from);
    let templates =
        inventory.owners_in(cluster).filter_map(|owner| inventory.object(&owner.template));
    if to == from
        && templates.flat_map(|template| device_settings(mapping, template)).next().is_none()
    {
        findings.extend(
            mapping.nameservers().map(|_| Finding::DnsAlreadySet { cluster: cluster.clone() }),
        );
        return None;
    }
    if request.clusters.is_none() {
        findings.push(Finding::NoClusterChosen);
    }
    Some(DnsChange { object: object.id(), from, to })
}

fn servers(mapping: &Mapping, old: &[IpAddr]) -> Vec<IpAddr> {
    let moved = |server: &IpAddr| mapping.after(*server);
    mapping.nameservers().map_or_else(|| old.iter().map(moved).collect(), Vec::from)
}

fn device_settings(mapping: &Mapping, template: &Object) -> Vec<(String, Value)> {
    let changed = |(pointer, old): (String, Vec<IpAddr>)| {
        Some(servers(mapping, &old)).filter(|new| *new != old).map(|new| (pointer, json!(new)))
    };
    provider::device_nameservers(template).into_iter().filter_map(changed).collect()
}

fn replacement(
    request: Request<'_>,
    changes: &Changes,
    owner: &Owner,
    for_dns: bool,
    findings: &mut Vec<Finding>,
) -> Option<Replacement> {
    let inventory = request.inventory;
    let must_leave = |moved: &&PoolMove| match moved.way {
        Way::SamePool => {
            let vacated = moved.vacated();
            inventory.addresses_held_by(&owner.id).any(|address| vacated.includes(address))
        }
        Way::NewPool { .. } | Way::Zone { .. } => uses_pool(inventory, owner, &moved.pool),
    };
    let moves: Vec<_> = changes.pools.iter().filter(must_leave).collect();
    if moves.is_empty() && !for_dns {
        return None;
    }
    let Some(template) = inventory.object(&owner.template) else {
        findings.push(Finding::NoTemplate {
            owner: owner.id.clone(),
            template: owner.template.clone(),
        });
        return None;
    };
    let mut settings =
        if for_dns { device_settings(request.mapping, template) } else { Vec::new() };
    for moved in moves.into_iter().filter(|moved| moved.way != Way::SamePool) {
        let redirected = pool_settings(request, changes, template, moved);
        if redirected.is_empty() {
            findings
                .push(Finding::PoolNotNamed { template: template.id(), pool: moved.pool.clone() });
        }
        settings.extend(redirected);
    }
    settings.dedup();
    let copy = (!settings.is_empty() || owner.kind == OwnerKind::Talos).then(|| TemplateCopy {
        original: template.id(),
        id: template
            .id()
            .sibling(template.kind(), &request.successor(template, &owner.id.to_string())),
        settings,
    });
    let machines = inventory.machines_of(&owner.id).map(|machine| machine.uid.clone()).collect();
    Some(Replacement { owner: owner.id.clone(), template: template.id(), copy, machines })
}

/// What makes a template's machines draw on the new pool.
fn pool_settings(
    request: Request<'_>,
    changes: &Changes,
    template: &Object,
    moved: &PoolMove,
) -> Vec<(String, Value)> {
    let new = moved.destination();
    let named = pool_references(template, &moved.pool);
    if !named.is_empty() {
        return named.iter().map(|place| (format!("{place}/name"), json!(new.name))).collect();
    }
    let is_default = request.inventory.pool(&moved.pool).is_some_and(|pool| pool.source.is_some());
    match changes.zones.iter().find(|zone| zone.pools.contains(&new)) {
        Some(zone) => vec![(format!("{NETWORK}/zone"), json!(zone.name))],
        None if is_default => vec![(
            format!("{NETWORK}/default/{}PoolRef", provider::family(moved.to.is_ipv4())),
            json!({"apiGroup": "ipam.cluster.x-k8s.io", "kind": new.kind, "name": new.name}),
        )],
        None => Vec::new(),
    }
}
