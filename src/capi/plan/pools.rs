//! Which pools move, and by which way.

use serde_json::{Value, json};

use super::{Finding, Request, layout};
use crate::capi::changes::{PoolMove, Way, Zone, bare_copy, new_copy};
use crate::capi::inventory::{Inventory, Layout, Owner, Pool, provider};
use crate::model::{Id, Object};

pub fn moves(request: Request<'_>, findings: &mut Vec<Finding>) -> (Vec<PoolMove>, Vec<Zone>) {
    let (mut moves, mut zones) = (Vec::new(), Vec::new());
    for pool in request.inventory.pools.iter().filter(|pool| is_wanted(request, pool)) {
        let Some(to) = layout::mapped(pool, request.mapping, findings) else { continue };
        let Some(way) = way(request, pool, &to, &mut zones) else { continue };
        moves.push(PoolMove { pool: pool.id.clone(), from: pool.layout.clone(), to, way });
    }
    (moves, zones)
}

pub fn uses_pool(inventory: &Inventory, owner: &Owner, pool: &Id) -> bool {
    let holds = |address| inventory.holder(address).is_some_and(|holder| holder.id == owner.id);
    inventory.will_use_pool(owner, pool) || inventory.addresses_in(pool).any(holds)
}

fn is_wanted(request: Request<'_>, pool: &Pool) -> bool {
    let is_chosen = |owner: &&Owner| match request.only.is_empty() {
        true => request.includes(&owner.cluster),
        false => request.only.contains(&owner.id),
    };
    let mut chosen = request.inventory.owners.iter().filter(is_chosen);
    (request.clusters.is_none() && request.only.is_empty())
        || chosen.any(|owner| uses_pool(request.inventory, owner, &pool.id))
}

fn way(request: Request<'_>, pool: &Pool, to: &Layout, zones: &mut Vec<Zone>) -> Option<Way> {
    let is_whole = request.only.is_empty();
    if is_whole && to.fits_beside(&pool.layout) {
        return Some(Way::SamePool);
    }
    let object = request.inventory.object(&pool.id)?;
    let name = request.successor(object, "");
    // From v1alpha2 on, a pool named on the default device adds an address and replaces none.
    let source = pool.source.as_ref().and_then(|source| request.inventory.object(source));
    if let Some(cluster) = source.filter(|cluster| cluster.version() != "v1alpha1") {
        return zone(request, cluster, pool, to, zones);
    }
    let mut new = new_copy(object, &name);
    new.set("/spec/excludedAddresses", json!(to.excluded_addresses))?;
    overlay(new.0.get_mut("spec")?, to)?;
    let retired = (is_whole && pool.source.is_none()).then(|| bare_copy(object, &pool.id.name));
    Some(Way::NewPool { new, retired })
}

/// Both families of a range share one zone.
fn zone(
    request: Request<'_>,
    cluster: &Object,
    pool: &Pool,
    to: &Layout,
    zones: &mut Vec<Zone>,
) -> Option<Way> {
    let range = provider::range_of(cluster, &pool.id)?;
    let (place, field) = range.rsplit_once('/')?;
    let chosen: Vec<_> = request.only.iter().map(ToString::to_string).collect();
    let unique = request.successor(cluster, &format!("{place}{chosen:?}"));
    let name = format!("reip-{}", unique.rsplit('-').next()?);
    if !zones.iter().any(|zone| zone.name == name) {
        // The provider demands a zone's DNS servers, though it never reads them.
        let config = json!({"zone": name, "dnsServers": provider::nameservers(cluster)?});
        zones.push(Zone { cluster: cluster.id(), name: name.clone(), config, pools: Vec::new() });
    }
    let zone = zones.iter_mut().find(|zone| zone.name == name)?;
    let mut config = cluster.0.pointer(&range)?.clone();
    overlay(&mut config, to)?;
    zone.config.as_object_mut()?.insert(field.into(), config);
    let new = provider::derived_pool(&zone.cluster, Some(&name), to.is_ipv4());
    zone.pools.push(new.clone());
    Some(Way::Zone { new })
}

fn overlay(spec: &mut Value, layout: &Layout) -> Option<()> {
    spec.as_object_mut()?.extend(json!(layout).as_object()?.clone());
    Some(())
}
