//! Emulates the Proxmox provider: pools derived from a cluster, and a machine's claims.

use anyhow::Result;
use serde_json::{Value, json};

use super::Round;
use super::ipam::RELEASE_ADDRESS;
use super::objects::{IPAM, Snapshot, child};
use crate::lab::host::Json;

/// The field of a range, the word in its pool's name, and the field that records that pool.
const FAMILIES: [(&str, &str, &str); 2] =
    [("ipv4Config", "v4", "inClusterIPPoolRefV4"), ("ipv6Config", "v6", "inClusterIPPoolRefV6")];

/// On any pool: the metric of the route through its gateway.
const METRIC: &str = "metric";

pub fn has_zones(object: &Value) -> bool {
    object["apiVersion"].text().ends_with("v1alpha2")
}

pub async fn clusters(round: Round<'_>) -> Result<()> {
    let Round { objects, snapshot, .. } = round;
    for cluster in snapshot.unpaused("ProxmoxCluster") {
        let mut recorded = cluster["status"]["inClusterZoneRef"].list().to_vec();
        for place in [&cluster["spec"]].into_iter().chain(cluster["spec"]["zoneConfig"].list()) {
            let zone = place["zone"].as_str();
            let mut entry = json!({"zone": zone.unwrap_or("default")});
            let blank = entry.clone();
            for (config, family, field) in
                FAMILIES.into_iter().filter(|(config, ..)| place[config].is_object())
            {
                let zone = zone.map(|zone| format!("{zone}-")).unwrap_or_default();
                let pool = format!("{}-{zone}{family}-icip", cluster.name());
                derive(round, cluster, &pool, &place[config]).await?;
                entry[field] = json!({"name": pool});
            }
            // The real one, too, records a new zone without its pools at first.
            match recorded.iter_mut().find(|old| old["zone"] == entry["zone"]) {
                Some(old) => *old = entry,
                None => recorded.push(blank),
            }
        }
        if has_zones(cluster) {
            objects.set_status(cluster, json!({"inClusterZoneRef": recorded})).await?;
        }
    }
    Ok(())
}

/// Whatever else was written into the pool's spec is lost.
async fn derive(round: Round<'_>, cluster: &Value, pool: &str, range: &Value) -> Result<()> {
    let Round { objects, snapshot, .. } = round;
    let mut spec = json!({"addresses": range["addresses"], "prefix": range["prefix"], "gateway": range["gateway"]});
    match snapshot.find(cluster, "InClusterIPPool", pool) {
        None => {
            let mut metadata = child(cluster, pool);
            let metric = range["metric"].as_u64().map(|metric| metric.to_string());
            metadata["annotations"] = json!({METRIC: metric.unwrap_or_default()});
            objects.create("InClusterIPPool", metadata, spec).await.map(drop)
        }
        Some(pool) if pool["spec"] == spec => Ok(()),
        Some(pool) => {
            spec["excludedAddresses"] = Value::Null;
            objects.patch(pool, json!({"spec": spec})).await
        }
    }
}

/// One address of a machine, and all else that it is told with it.
pub struct Lease {
    pub address: String,
    /// Such as `/24 via 10.0.0.1 metric 100`.
    pub link: String,
}

impl Lease {
    fn of(snapshot: &Snapshot, address: &Value) -> Self {
        let spec = &address["spec"];
        let metric =
            snapshot.follow(address, &spec["poolRef"]).and_then(|it| it.annotation(METRIC));
        let metric = metric.filter(|it| !it.is_empty()).map(|metric| format!(" metric {metric}"));
        let link = format!("/{} via {}", spec["prefix"], spec["gateway"].text());
        Self { address: spec["address"].text().into(), link: link + &metric.unwrap_or_default() }
    }
}

/// A machine's addresses, the default device's first, once all of its claims are bound.
pub async fn addresses(
    round: Round<'_>,
    cluster: &Value,
    machine: &Value,
) -> Result<Option<Vec<Lease>>> {
    let Round { objects, snapshot, .. } = round;
    let Some(pools) = pools(cluster, machine) else { return Ok(None) };
    let mut bound = Vec::new();
    for (number, pool) in pools.iter().enumerate() {
        let claim_name = format!("{}-{number:02}-inet", machine.name());
        let Some(claim) = snapshot.find(machine, "IPAddressClaim", &claim_name) else {
            let mut metadata = child(machine, &claim_name);
            metadata["finalizers"] = json!([RELEASE_ADDRESS]);
            objects.create("IPAddressClaim", metadata, json!({"poolRef": pool})).await?;
            continue;
        };
        let address =
            snapshot.find(claim, "IPAddress", claim["status"]["addressRef"]["name"].text());
        bound.extend(address.map(|address| Lease::of(snapshot, address)));
    }
    Ok((bound.len() == pools.len()).then_some(bound))
}

/// Returns `None` while the cluster's status lists no pools for the machine's zone.
fn pools(cluster: &Value, machine: &Value) -> Option<Vec<Value>> {
    let network = &machine["spec"]["network"];
    let local = |pool: &str| json!({"apiGroup": IPAM, "kind": "InClusterIPPool", "name": pool});
    if has_zones(machine) {
        let zone = network["zone"].as_str().unwrap_or("default");
        let zones = cluster["status"]["inClusterZoneRef"].list();
        let entry = zones.iter().find(|entry| entry["zone"] == zone)?;
        let defaults = FAMILIES.iter().filter_map(|(.., field)| entry[field]["name"].as_str());
        let defaults = Vec::from_iter(defaults.map(local));
        // A pool named on a device adds an address, even on the default device.
        let devices = network["networkDevices"].list().iter();
        let named = devices.flat_map(|device| device["ipPoolRef"].list()).cloned();
        return (!defaults.is_empty()).then(|| defaults.into_iter().chain(named).collect());
    }
    let named = |device: &Value, family: &str| device.get(format!("ip{family}PoolRef")).cloned();
    let defaults = FAMILIES.iter().filter_map(|(config, family, _)| {
        let derived = || {
            cluster["spec"].get(config).map(|_| local(&format!("{}-{family}-icip", cluster.name())))
        };
        named(&network["default"], family).or_else(derived)
    });
    let devices = network["additionalDevices"].list().iter();
    let additional = devices.flat_map(|device| ["v4", "v6"].map(|family| named(device, family)));
    Some(defaults.chain(additional.flatten()).collect())
}

pub fn nameservers<'a>(cluster: &'a Value, machine: &'a Value) -> &'a Value {
    let network = &machine["spec"]["network"];
    let device =
        if has_zones(machine) { &network["networkDevices"][0] } else { &network["default"] };
    device.get("dnsServers").unwrap_or(&cluster["spec"]["dnsServers"])
}
