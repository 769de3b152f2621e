//! Emulates the OpenStack provider, and for the subnets that it manages.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};

use super::Round;
use super::objects::Objects;
use crate::lab::host::Json;

pub const PROVIDER: &str = "lab.reip/provider";
/// `down` makes updates of the subnet fail; `mute` loses the event that tells of one.
const FAULT: &str = "lab.reip/neutron";
/// The subnet changes this late, so machines that are replaced at once get the old servers.
const LAG: Duration = Duration::from_millis(1200);

pub fn is_old(cluster: &Value) -> bool {
    cluster.annotation(PROVIDER) == Some("old")
}

/// Subnets by the UID of their OpenStackCluster.
#[derive(Default)]
pub struct Neutron(BTreeMap<String, Subnet>);

struct Subnet {
    servers: Value,
    differs_since: Option<Instant>,
}

impl Neutron {
    pub fn nameservers(&self, cluster: &Value) -> Option<&Value> {
        self.0.get(cluster.uid()).map(|subnet| &subnet.servers)
    }

    pub async fn reconcile(&mut self, round: Round<'_>) -> Result<()> {
        let Round { objects, snapshot, log } = round;
        for cluster in snapshot.unpaused("OpenStackCluster") {
            let wanted = &cluster["spec"]["managedSubnets"][0]["dnsNameservers"];
            let subnet = self.0.entry(cluster.uid().into());
            let subnet =
                subnet.or_insert_with(|| Subnet { servers: wanted.clone(), differs_since: None });
            if subnet.servers == *wanted || is_old(cluster) {
                subnet.differs_since = None;
            } else if subnet.differs_since.get_or_insert_with(Instant::now).elapsed() > LAG {
                subnet.differs_since = None;
                let fault = cluster.annotation(FAULT);
                if fault == Some("down") {
                    let message = "Failed to update subnet: 503 Service Unavailable";
                    event(objects, cluster, "Failedupdatesubnet", message).await?;
                    continue;
                }
                subnet.servers = wanted.clone();
                log.write(cluster.name(), format_args!("subnet has DNS servers {wanted}"));
                if fault != Some("mute") {
                    event(objects, cluster, "Successfulupdatesubnet", "Updated subnet").await?;
                }
            }
        }
        Ok(())
    }
}

async fn event(objects: &Objects, cluster: &Value, reason: &str, message: &str) -> Result<()> {
    let event = json!({
        "metadata": {"generateName": format!("{}-", cluster.name())},
        "involvedObject": {
            "kind": cluster["kind"], "namespace": cluster.namespace(), "name": cluster.name(), "uid": cluster["metadata"]["uid"],
        },
        "reason": reason, "message": message,
    });
    let events = format!("/api/v1/namespaces/{}/events", cluster.namespace());
    objects.api.create(&events, &event).await.map(drop)
}
