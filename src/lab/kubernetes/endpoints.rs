//! The addresses behind the `kubernetes` Service, which is how Talos learns of control planes.

use std::net::IpAddr;

use anyhow::Result;
use serde_json::Value;

use super::access::{Server, User, retry};
use crate::lab::host::Json;
use crate::lab::host::kube::Api;
use crate::lab::node::{Node, State};

pub const SLICES: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";

pub async fn watch_api_servers(node: &Node) {
    let watch = |api: Api| async move {
        let path = format!("{SLICES}?fieldSelector=metadata.name%3Dkubernetes");
        api.watch(&path, |slices| {
            let listed = Vec::from_iter(slices.values().flat_map(addresses));
            if node.read(|state| state.api_servers != listed) {
                node.update(|state| state.api_servers = listed);
            }
        })
        .await
    };
    node.follow(as_talos, |way| retry(node, "endpoints", way, watch)).await;
}

/// Asks Kubernetes once for the addresses of the API servers.
pub async fn api_servers(node: &Node) -> Result<Vec<IpAddr>> {
    let (server, user) = node.read(as_talos);
    let api = server.dial(node, &user.credential(node)?).await?;
    Ok(addresses(&api.get(&format!("{SLICES}/kubernetes")).await?))
}

/// How Talos's own controllers reach Kubernetes.
pub fn as_talos(state: &State) -> (Server, User) {
    let config = &state.config.value;
    let server = if config.role.runs_etcd() { Server::local } else { Server::nearest };
    (server(config), User::talos(config, state.hostname()))
}

pub fn addresses(slice: &Value) -> Vec<IpAddr> {
    let listed = slice["endpoints"].list().iter().flat_map(|endpoint| endpoint["addresses"].list());
    listed.filter_map(|address| address.text().parse().ok()).collect()
}
