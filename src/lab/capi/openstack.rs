//! Stands in for the OpenStack provider, and for the subnets that it manages.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};

use super::objects::{Objects, Snapshot, annotation, name, namespace, text};
use crate::lab::world::journal::Journal;

pub const PROVIDER: &str = "lab.reip/provider";
/// `down` makes updates of the subnet fail; `mute` loses the event that tells of one.
const FAULT: &str = "lab.reip/neutron";
/// Long enough for machines that are rolled without waiting to get the old servers.
const LAG: Duration = Duration::from_millis(1200);

pub fn is_old(cluster: &Value) -> bool {
    annotation(cluster, PROVIDER) == Some("old")
}

/// Subnets by the UID of their OpenStackCluster.
#[derive(Debug, Default)]
pub struct Neutron(BTreeMap<String, Subnet>);

#[derive(Debug)]
struct Subnet {
    servers: Value,
    differs_since: Option<Instant>,
}

impl Neutron {
    pub fn nameservers(&self, cluster: &Value) -> Option<&Value> {
        self.0.get(text(&cluster["metadata"]["uid"])).map(|subnet| &subnet.servers)
    }

    pub async fn reconcile(
        &mut self,
        objects: &Objects,
        world: &Snapshot,
        journal: &Journal,
    ) -> Result<()> {
        for cluster in
            world.all("OpenStackCluster").iter().filter(|cluster| !world.is_paused(cluster))
        {
            let wanted = &cluster["spec"]["managedSubnets"][0]["dnsNameservers"];
            let subnet = self.0.entry(text(&cluster["metadata"]["uid"]).into());
            let subnet =
                subnet.or_insert_with(|| Subnet { servers: wanted.clone(), differs_since: None });
            if subnet.servers == *wanted || is_old(cluster) {
                subnet.differs_since = None;
            } else if subnet.differs_since.get_or_insert_with(Instant::now).elapsed() > LAG {
                subnet.differs_since = None;
                let fault = annotation(cluster, FAULT);
                if fault == Some("down") {
                    event(
                        objects,
                        cluster,
                        "Failedupdatesubnet",
                        "Failed to update subnet: 503 Service Unavailable",
                    )
                    .await?;
                    continue;
                }
                subnet.servers = wanted.clone();
                journal.log(name(cluster), format_args!("subnet has DNS servers {wanted}"));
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
        "metadata": {"generateName": format!("{}-", name(cluster))},
        "involvedObject": {
            "kind": cluster["kind"], "namespace": namespace(cluster), "name": name(cluster), "uid": cluster["metadata"]["uid"],
        },
        "reason": reason, "message": message,
    });
    objects
        .api
        .create(&format!("/api/v1/namespaces/{}/events", namespace(cluster)), &event)
        .await
        .map(drop)
}
