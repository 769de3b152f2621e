//! Where the Proxmox and OpenStack providers keep ranges and DNS servers.

use std::net::IpAddr;

use crate::model::{Id, Object};

pub const ZONES: &str = "/spec/zoneConfig";
pub const NETWORK: &str = "/spec/template/spec/network";

/// `ipv4` or `ipv6`, with which Proxmox begins the names of its fields.
pub fn family(is_ipv4: bool) -> &'static str {
    if is_ipv4 { "ipv4" } else { "ipv6" }
}

/// The pool that Proxmox derives from a cluster's own range, or from that of a zone.
pub fn derived_pool(cluster: &Id, zone: Option<&str>, is_ipv4: bool) -> Id {
    let zone = zone.map(|zone| format!("-{zone}")).unwrap_or_default();
    let version = if is_ipv4 { 4 } else { 6 };
    cluster.sibling("InClusterIPPool", &format!("{}{zone}-v{version}-icip", cluster.name))
}

/// The derived pools that a Proxmox template's machines would draw on without naming them.
pub fn default_pools(cluster: &Object, template: &Object) -> Vec<Id> {
    let zone = template.text(&format!("{NETWORK}/zone")).filter(|zone| *zone != "default");
    let is_default = |is_ipv4: &bool| {
        let named = format!("{NETWORK}/default/{}PoolRef/name", family(*is_ipv4));
        template.kind() == "ProxmoxMachineTemplate" && template.text(&named).is_none()
    };
    let families = [true, false].into_iter().filter(is_default);
    families.map(|is_ipv4| derived_pool(&cluster.id(), zone, is_ipv4)).collect()
}

/// A pointer to the range in a ProxmoxCluster from which a pool is derived.
pub fn range_of(cluster: &Object, pool: &Id) -> Option<String> {
    let zones = cluster.items(ZONES).iter().enumerate();
    let zones = zones.map(|(at, zone)| (format!("{ZONES}/{at}"), zone["zone"].as_str()));
    std::iter::once(("/spec".to_owned(), None)).chain(zones).find_map(|(place, zone)| {
        let is_ipv4 =
            [true, false].into_iter().find(|v4| derived_pool(&cluster.id(), zone, *v4) == *pool)?;
        Some(format!("{place}/{}Config", family(is_ipv4)))
    })
}

/// A pointer to a cluster's DNS servers, if its provider sets them.
pub fn nameservers_field(cluster: &Object) -> Option<&'static str> {
    match cluster.kind() {
        "ProxmoxCluster" => Some("/spec/dnsServers"),
        "OpenStackCluster" if cluster.version().starts_with("v1alpha") => {
            Some("/spec/dnsNameservers")
        }
        "OpenStackCluster" if !cluster.items("/spec/managedSubnets").is_empty() => {
            Some("/spec/managedSubnets/0/dnsNameservers")
        }
        _ => None,
    }
}

pub fn nameservers(cluster: &Object) -> Option<Vec<IpAddr>> {
    Some(cluster.get(nameservers_field(cluster)?).unwrap_or_default())
}

/// The DNS servers of a Proxmox template's network devices, which win over the cluster's.
pub fn device_nameservers(template: &Object) -> Vec<(String, Vec<IpAddr>)> {
    let listed = ["additionalDevices", "networkDevices"].into_iter().flat_map(|list| {
        (0..template.items(&format!("{NETWORK}/{list}")).len())
            .map(move |at| format!("{list}/{at}"))
    });
    let servers = |device: String| {
        let pointer = format!("{NETWORK}/{device}/dnsServers");
        let servers: Vec<IpAddr> = template.get(&pointer)?;
        (!servers.is_empty()).then_some((pointer, servers))
    };
    std::iter::once("default".to_owned()).chain(listed).filter_map(servers).collect()
}
