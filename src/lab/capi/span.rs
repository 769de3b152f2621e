//! Reading a pool's addresses as the in-cluster IPAM provider does.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::{IpAddrRange, IpNet, Ipv4AddrRange, Ipv6AddrRange};
use serde_json::Value;

use crate::lab::host::Json;

pub type Span = RangeInclusive<IpAddr>;

pub fn parse(entry: &str) -> Option<Span> {
    if let Ok(subnet) = entry.parse::<IpNet>() {
        return Some(subnet.network()..=subnet.broadcast());
    }
    let (first, last) = entry.split_once('-').unwrap_or((entry, entry));
    let (first, last): (IpAddr, IpAddr) = (first.parse().ok()?, last.parse().ok()?);
    (first <= last && first.is_ipv4() == last.is_ipv4()).then_some(first..=last)
}

/// Reads all entries, lowest first. Returns `None` if one cannot be read.
pub fn all(entries: &Value) -> Option<Vec<Span>> {
    let mut spans: Vec<_> =
        entries.list().iter().map(|entry| parse(entry.text())).collect::<Option<_>>()?;
    spans.sort_by_key(|span| *span.start());
    Some(spans)
}

pub fn holds(entries: &Value, address: IpAddr) -> bool {
    all(entries).into_iter().flatten().any(|span| span.contains(&address))
}

pub fn subnet(spec: &Value) -> Option<IpNet> {
    let first = *all(&spec["addresses"])?.first()?.start();
    IpNet::new(first, spec["prefix"].as_u64()?.try_into().ok()?).ok()
}

pub fn is_usable(spec: &Value, address: IpAddr) -> bool {
    let is_reserved = subnet(spec).is_some_and(|subnet| {
        address == subnet.network() || (address.is_ipv4() && address == subnet.broadcast())
    });
    holds(&spec["addresses"], address)
        && !holds(&spec["excludedAddresses"], address)
        && spec["gateway"].text().parse() != Ok(address)
        && (!is_reserved || spec["allocateReservedIPAddresses"] == true)
}

pub fn lowest_free(spec: &Value, used: &[IpAddr]) -> Option<IpAddr> {
    let walk = |span: Span| match span.into_inner() {
        (IpAddr::V4(first), IpAddr::V4(last)) => {
            Some(IpAddrRange::from(Ipv4AddrRange::new(first, last)))
        }
        (IpAddr::V6(first), IpAddr::V6(last)) => Some(Ipv6AddrRange::new(first, last).into()),
        _ => None,
    };
    let mut candidates = all(&spec["addresses"])?.into_iter().filter_map(walk).flatten();
    candidates.find(|address| !used.contains(address) && is_usable(spec, *address))
}
