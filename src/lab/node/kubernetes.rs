//! What Talos knows of Kubernetes during one boot.

use std::collections::BTreeMap;

use ipnet::IpNet;
use serde_json::Value;

#[derive(Debug, Default)]
pub struct KubernetesStatus {
    /// The name and the annotations of its Node.
    pub node: Option<(String, BTreeMap<String, String>)>,
    /// Its Node's pod ranges, which Talos looks at from 1.12.4.
    pub pod_ranges: Vec<IpNet>,
    /// The CNI's links, which Talos sees like any other.
    pub links: Vec<CniLink>,
    pub manifests: Vec<Manifest>,
    pub has_applied_manifests: bool,
    /// How often the API server's pod was replaced.
    pub api_server_changes: u64,
    /// The API server is in the middle of a restart.
    pub is_api_server_held: bool,
    /// How often someone had the kubelet restarted.
    pub kubelet_restarts: u64,
    /// Whether the kubelet has done its part of a shutdown.
    pub has_ended_pods: bool,
}

/// A link that Talos reports. It is not in the node's namespace, so its addresses answer nobody.
#[derive(Clone, Debug, PartialEq)]
pub struct CniLink {
    pub name: &'static str,
    pub kind: &'static str,
    pub addresses: Vec<IpNet>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Manifest {
    pub id: String,
    pub objects: Vec<Value>,
}
