//! Emulates the in-cluster IPAM provider, and for the garbage collector that ends claims.

use std::net::IpAddr;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::objects::{GLOBAL_POOL, Objects, child, controller, has_finalizer};
use super::{Round, proxmox, span};
use crate::lab::host::Json;

const PROTECT_POOL: &str = "ipam.cluster.x-k8s.io/ProtectPool";
const PROTECT_ADDRESS: &str = "ipam.cluster.x-k8s.io/ProtectAddress";
pub const RELEASE_ADDRESS: &str = "ipam.cluster.x-k8s.io/ReleaseAddress";
/// Proxmox has its own pools keep the address of a deleted claim for a minute, from v1alpha2 on.
const GRACE: SignedDuration = SignedDuration::from_millis(1500);

/// The addresses taken from a pool, including those that are being deleted.
pub fn allocated(addresses: &[Value], pool: &Value) -> Vec<IpAddr> {
    let is_of_pool = |address: &&Value| {
        let named = &address["spec"]["poolRef"];
        (&named["kind"], named["name"].text()) == (&pool["kind"], pool.name())
            && (pool["kind"] == GLOBAL_POOL || address.namespace() == pool.namespace())
    };
    let of_pool = addresses.iter().filter(is_of_pool);
    of_pool.filter_map(|address| address["spec"]["address"].text().parse().ok()).collect()
}

pub async fn reconcile(round: Round<'_>) -> Result<()> {
    let Round { objects, snapshot, .. } = round;
    let mut addresses = snapshot.all("IPAddress").to_vec();
    for claim in snapshot.all("IPAddressClaim") {
        let owner = controller(claim);
        if owner.is_object() && snapshot.follow(claim, owner).is_none() && !claim.is_deleting() {
            objects.delete(claim).await?;
            continue;
        }
        let Some(pool) = snapshot.follow(claim, &claim["spec"]["poolRef"]) else { continue };
        if snapshot.is_paused(pool) || snapshot.is_paused(claim) {
            continue;
        }
        match (snapshot.find(claim, "IPAddress", claim.name()), claim.is_deleting()) {
            (Some(_), true) if is_in_grace(claim, pool) => {}
            (Some(address), true) => {
                objects.set_finalizer(address, PROTECT_ADDRESS, false).await?;
                objects.delete(address).await?;
                // The provider does not wait for the address to go.
                objects.set_finalizer(claim, RELEASE_ADDRESS, false).await?;
            }
            (None, true) => objects.set_finalizer(claim, RELEASE_ADDRESS, false).await?,
            (Some(_), false) => {
                objects.set_status(claim, json!({"addressRef": {"name": claim.name()}})).await?
            }
            (None, false) if !has_finalizer(claim, RELEASE_ADDRESS) => {
                objects.set_finalizer(claim, RELEASE_ADDRESS, true).await?
            }
            (None, false) => addresses
                .extend(allocate(objects, claim, pool, &allocated(&addresses, pool)).await?),
        }
    }
    for pool in snapshot.all("InClusterIPPool").iter().chain(snapshot.all(GLOBAL_POOL)) {
        let is_needed = !pool.is_deleting() || !allocated(&addresses, pool).is_empty();
        objects.set_finalizer(pool, PROTECT_POOL, is_needed).await?;
    }
    Ok(())
}

fn is_in_grace(claim: &Value, pool: &Value) -> bool {
    let deleted: Timestamp =
        claim["metadata"]["deletionTimestamp"].text().parse().unwrap_or_default();
    proxmox::has_zones(controller(pool)) && Timestamp::now().duration_since(deleted) < GRACE
}

/// A claim on an exhausted pool just stays unbound.
async fn allocate(
    objects: &Objects,
    claim: &Value,
    pool: &Value,
    used: &[IpAddr],
) -> Result<Option<Value>> {
    let Some(address) = span::lowest_free(&pool["spec"], used) else { return Ok(None) };
    let mut metadata = child(claim, claim.name());
    metadata["finalizers"] = json!([PROTECT_ADDRESS]);
    let spec = json!({
        "address": address, "prefix": pool["spec"]["prefix"], "gateway": pool["spec"]["gateway"],
        "poolRef": claim["spec"]["poolRef"], "claimRef": {"name": claim.name()},
    });
    objects.create("IPAddress", metadata, spec).await.map(Some)
}
