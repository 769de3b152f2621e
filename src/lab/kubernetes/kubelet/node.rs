//! The kubelet's Node: its registration, its status and its lease.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::Kubelet;
use crate::lab::config::CONTROL_PLANE;
use crate::lab::host::Json;
use crate::lab::host::kube::status;
use crate::lab::kubernetes::now;

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
/// This is not scaled, because the controller manager's grace period is not.
const RENEWAL: Duration = Duration::from_secs(2);
pub const VERSION: &str = "v1.34.2";

impl Kubelet<'_> {
    pub(super) async fn register(&self) -> Result<()> {
        let name = &self.settings.name;
        let is_tainted = self.host.node.config().kubernetes.node.taints.contains_key(CONTROL_PLANE);
        let taints = is_tainted.then(|| json!([{"key": CONTROL_PLANE, "effect": "NoSchedule"}]));
        let labels = json!({
            "kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64",
        });
        let node = json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": labels},
            "spec": {"taints": taints},
            "status": self.status(false),
        });
        self.api.create_if_missing(&node).await
    }

    pub(super) async fn report_node(&self, node: &Value, is_going_down: bool) -> Result<()> {
        let mut status = self.status(is_going_down);
        if node["status"].covers(&status) {
            return Ok(());
        }
        for condition in status["conditions"].as_array_mut().into_iter().flatten() {
            condition["lastHeartbeatTime"] = now().into();
            condition["lastTransitionTime"] = now().into();
        }
        let path = format!("/api/v1/nodes/{}/status", node.name());
        self.ignore_refusal(self.api.patch(&path, &json!({"status": status})).await)
    }

    fn status(&self, is_going_down: bool) -> Value {
        let (node, settings) = (&self.host.node, self.settings);
        let internal =
            settings.addresses.iter().map(|ip| json!({"type": "InternalIP", "address": ip}));
        let addresses = internal.chain([json!({"type": "Hostname", "address": settings.name})]);
        let (is_ready, reason, message) = match is_going_down {
            true => ("False", "KubeletNotReady", "node is shutting down"),
            false => ("True", "KubeletReady", "kubelet is posting ready status"),
        };
        let room = json!({"cpu": "2", "memory": "4Gi", "pods": "110"});
        json!({
            "addresses": Value::from_iter(addresses),
            "allocatable": room,
            "capacity": room,
            "conditions": [{"type": "Ready", "status": is_ready, "reason": reason, "message": message}],
            "nodeInfo": {
                "bootID": node.boot_id,
                "kubeletVersion": VERSION,
                "operatingSystem": "linux",
                "osImage": format!("Talos ({})", node.version()),
            },
        })
    }

    pub(super) async fn renew_lease(&self) -> Result<()> {
        let name = &self.settings.name;
        loop {
            let time = jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%S%.6fZ").to_string();
            let spec =
                json!({"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": time});
            let lease = json!({"metadata": {"name": name}, "spec": spec});
            match self.api.patch(&format!("{LEASES}/{name}"), &lease).await {
                Err(error) if status(&error) == Some(404) => {
                    self.api.create(LEASES, &lease).await?
                }
                renewed => renewed?,
            };
            // What was refused is tried again.
            self.host.changed.notify_one();
            tokio::time::sleep(RENEWAL).await;
        }
    }
}
