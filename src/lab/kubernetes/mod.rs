//! Kubernetes on the lab's nodes: the real API server and controller manager, started as Talos
//! starts them, and around them an emulation of all that would need containers.

mod access;
mod census;
mod control_plane;
mod endpoints;
mod founding;
mod kubelet;
mod manifests;
mod marks;
mod pods;
mod prism;
mod scheduler;

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::Value;

pub use access::admin_kubeconfig;
pub use census::Census;
pub use control_plane::Programs;
pub use endpoints::{api_servers, watch_api_servers};
pub use founding::furnish;
pub use manifests::Manifest;
pub use pods::Link;

use super::talos::Node;

/// What Talos knows of Kubernetes during one boot.
#[derive(Debug, Default)]
pub struct Known {
    /// The name and the annotations of its Node.
    pub node: Option<(String, BTreeMap<String, String>)>,
    /// Its Node's pod ranges, which Talos looks at from 1.12.4.
    pub pod_ranges: Vec<IpNet>,
    /// The CNI's links, which Talos sees like any other.
    pub links: Vec<Link>,
    pub manifests: Vec<Manifest>,
    pub has_applied_manifests: bool,
    /// How often the API server's pod was replaced.
    pub api_server_changes: u64,
    /// It is in the middle of a restart.
    pub is_api_server_held: bool,
    /// How often someone had the kubelet restarted.
    pub kubelet_restarts: u64,
    /// Whether the kubelet has done its part of a shutdown.
    pub has_ended_pods: bool,
}

/// Starts everything of Kubernetes that runs on this node, until its boot ends.
pub fn start(node: &Node, programs: &Programs) {
    let host = pods::Host::new(node.clone());
    tokio::spawn(prism::serve(node.clone()));
    tokio::spawn(kubelet::run(host.clone()));
    tokio::spawn(marks::keep(node.clone()));
    if node.config().role.runs_etcd() {
        control_plane::start(&host, programs);
        tokio::spawn(manifests::keep(node.clone()));
        tokio::spawn(scheduler::run(node.clone()));
    }
}

/// Address number `n` of a range.
fn nth(range: IpNet, n: u32) -> IpAddr {
    match range.network() {
        IpAddr::V4(first) => IpAddr::V4(first.to_bits().wrapping_add(n).into()),
        IpAddr::V6(first) => IpAddr::V6(first.to_bits().wrapping_add(n.into()).into()),
    }
}

fn commas<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

fn now() -> String {
    jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}

/// Reads objects loosely: what is missing is empty.
trait Loose {
    fn text(&self) -> &str;
    fn list(&self) -> &[Value];
    fn name(&self) -> &str;
    /// Whether it holds all of `part`. Lists must be as long, and in the same order.
    fn covers(&self, part: &Value) -> bool;
}

impl Loose for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn list(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn name(&self) -> &str {
        self["metadata"]["name"].text()
    }

    fn covers(&self, part: &Value) -> bool {
        match part {
            Value::Object(part) => part.iter().all(|(key, part)| self[key].covers(part)),
            Value::Array(part) => {
                self.list().len() == part.len()
                    && self.list().iter().zip(part).all(|(own, part)| own.covers(part))
            }
            part => self == part,
        }
    }
}
