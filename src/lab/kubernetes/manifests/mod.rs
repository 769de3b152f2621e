//! Bootstrap manifests. Talos renders them anew for every config, but only ever creates objects.

mod render;

use anyhow::Result;
use serde_json::{Value, json};

use super::access::{Server, User, retry};
use crate::lab::host::Json;
use crate::lab::host::kube::Api;
use crate::lab::node::{Manifest, Node, State};

const INVENTORY: &str = "talos-bootstrap-manifests-inventory";

pub async fn keep(node: Node) {
    let node = &node;
    let render = |_| async {
        match render::all(&node.config()) {
            Ok(manifests) => node.update(|state| state.kubernetes.manifests = manifests),
            Err(error) => node.report(Err(error)),
        }
    };
    let inputs = |state: &State| {
        let server = Server::local(&state.config.value);
        state.member.map(|_| (server, state.kubernetes.manifests.clone()))
    };
    let apply = |(server, manifests): (Server, Vec<Manifest>)| async move {
        retry(node, "manifests", (server, User::Admin), |api| create(node, api, &manifests)).await;
        node.update(|state| state.kubernetes.has_applied_manifests = true);
    };
    tokio::join!(
        node.follow(|state| state.config.updates, render),
        node.follow_some(inputs, apply)
    );
}

/// From 1.13 an object is created once in the cluster's life, and not again after its deletion.
async fn create(node: &Node, api: Api, manifests: &[Manifest]) -> Result<()> {
    let mut objects = Vec::from_iter(manifests.iter().flat_map(|manifest| &manifest.objects));
    let path = format!("/api/v1/namespaces/kube-system/configmaps/{INVENTORY}");
    let keeps_inventory = node.version().minor >= 13;
    if keeps_inventory {
        api.create_if_missing(&render::object("v1", "ConfigMap", INVENTORY, json!({}))).await?;
        let inventory = api.get(&path).await?;
        objects.retain(|object| inventory["data"][entry(object)].is_null());
    }
    for object in &objects {
        api.create_if_missing(object).await?;
    }
    if keeps_inventory && !objects.is_empty() {
        let entries = Value::from_iter(objects.into_iter().map(|object| (entry(object), "")));
        api.patch(&path, &json!({"data": entries})).await?;
    }
    Ok(())
}

fn entry(object: &Value) -> String {
    let group = object["apiVersion"].text().split_once('/').map_or("", |(group, _)| group);
    let (namespace, kind) = (object.namespace(), object["kind"].text());
    format!("{namespace}_{}_{group}_{kind}", object.name().replace(':', "__"))
}
