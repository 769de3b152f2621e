//! What a mapping makes of a pool's ranges, prefix length and gateway.

use ipnet::IpNet;

use super::Finding;
use crate::capi::inventory::{Layout, Pool};
use crate::mapping::{Mapping, New, Pair, Value};
use crate::model::Ranges;

/// `None` for a pool that stays as it is.
pub fn mapped(pool: &Pool, mapping: &Mapping, findings: &mut Vec<Finding>) -> Option<Layout> {
    let (old, id) = (&pool.layout, || pool.id.clone());
    let misfit = |(first, last)| mapping.misfit(Value::Range(first, last));
    if let Some(pair) = old.addresses.spans().find_map(misfit) {
        findings.push(Finding::DoesNotFit {
            pool: id(),
            addresses: old.addresses.clone(),
            pair: pair.to_string(),
        });
        return None;
    }
    // A range that stays keeps its spelling.
    let addresses = Some(moved(&old.addresses, mapping)).filter(|new| *new != old.addresses);
    let addresses = addresses.unwrap_or_else(|| old.addresses.clone());
    let interface = IpNet::new(old.addresses.first()?, old.prefix).ok()?;
    // A range pair says nothing of the prefix length; a subnet pair around it does.
    let network = Value::Subnet(interface.trunc());
    let pair = mapping.pair_for(network).filter(|pair| pair.old == network);
    let around =
        if let Some(&Pair { new: New::Subnet(new), .. }) = pair { Some(new) } else { None };
    let around = around.filter(|new| Ranges::from(*new).covers(&addresses));
    let mut new = Layout {
        prefix: around.map_or(old.prefix, |new| new.prefix_len()),
        addresses,
        ..old.clone()
    };
    let subnet = new.subnet()?;
    new.gateway = old.gateway.map(|gateway| mapping.after(gateway));
    if new == *old {
        return None;
    }
    if !Ranges::from(subnet).covers(&new.addresses) {
        findings.push(Finding::NotOneSubnet {
            pool: id(),
            addresses: new.addresses.clone(),
            subnet: interface.trunc(),
        });
    }
    if !new.fits_beside(old) {
        let excluded = old.excluded_addresses.with(&moved(&old.excluded_addresses, mapping));
        new.excluded_addresses = excluded.shared_with(&new.addresses);
    } else if let freed = new.usable().shared_with(&old.reserved())
        && !freed.is_empty()
    {
        // Machines that have not moved yet still use these as their gateway or to broadcast.
        new.addresses = new.addresses.without(&freed);
    }
    let was_on_link = old.gateway.is_some_and(|gateway| interface.contains(&gateway));
    if let Some((gateway, _)) =
        old.gateway.zip(new.gateway).filter(|(_, new)| !subnet.contains(new))
        && (was_on_link || old.subnet() != Some(subnet))
    {
        findings.push(Finding::NoGateway { pool: id(), gateway, subnet });
    }
    Some(new)
}

/// A range moves with the pair that covers it. Failing that, pairs inside it move their part.
fn moved(ranges: &Ranges, mapping: &Mapping) -> Ranges {
    let of = |value: Value| Ranges::between(value.extent().first, value.extent().last);
    let (mut staying, mut arriving) = (Ranges::default(), Ranges::default());
    for (first, last) in ranges.spans() {
        if let Some(moved) = mapping.range(first, last) {
            arriving = arriving.with(&Ranges::between(moved.to.0, moved.to.1));
            continue;
        }
        let whole = Ranges::between(first, last);
        let mut rest = whole.clone();
        for pair in mapping.pairs().iter().filter(|pair| whole.covers(&of(pair.old))) {
            rest = rest.without(&of(pair.old));
            arriving = arriving.with(&of(pair.target()));
        }
        staying = staying.with(&rest);
    }
    staying.with(&arriving)
}
