//! Talos keeps the labels, annotations and taints of its config on its Node, and notes there which
//! are its own.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::access::retry;
use super::endpoints::as_talos;
use super::pods::pod_ranges;
use crate::lab::config::NodeMetadata;
use crate::lab::host::Json;
use crate::lab::host::kube::{Api, unless_refused};
use crate::lab::node::{Node, State};

pub async fn keep(node: Node) {
    let node = &node;
    let inputs = |state: &State| {
        (as_talos(state), state.hostname(), state.config.value.kubernetes.node.clone())
    };
    node.until(|state| !state.node_ips.is_empty()).await;
    node.follow(inputs, |(way, name, wanted)| async move {
        retry(node, "node metadata", way, |api| keep_on(node, api, &name, &wanted)).await;
    })
    .await;
}

async fn keep_on(node: &Node, api: Api, name: &str, wanted: &NodeMetadata) -> Result<()> {
    let (seen, mut news) = watch::channel(None);
    let path = format!("/api/v1/nodes?fieldSelector=metadata.name%3D{name}");
    let look = api.watch(&path, |nodes| drop(seen.send_replace(nodes.values().next().cloned())));
    let correct = async {
        loop {
            news.changed().await?;
            let object: Option<Value> = news.borrow_and_update().clone();
            publish(node, object.as_ref());
            if let Some(patch) = object.and_then(|object| patch(&object, wanted)) {
                // A worker may not set every label, nor any taint. Then none is set.
                unless_refused(api.patch(&format!("/api/v1/nodes/{name}"), &patch).await)?;
            }
        }
    };
    tokio::select! { failure = look => failure, failure = correct => failure }
}

fn publish(node: &Node, object: Option<&Value>) {
    let known = object.map(|object| {
        let annotations = serde_json::from_value(object["metadata"]["annotations"].clone());
        (object.name().to_owned(), annotations.unwrap_or_default())
    });
    let talos = node.version();
    let ranges = object.filter(|_| (talos.minor, talos.patch) >= (12, 4)).map(pod_ranges);
    let ranges = ranges.unwrap_or_default();
    if node.read(|state| state.kubernetes.node != known || state.kubernetes.pod_ranges != ranges) {
        node.update(|state| {
            (state.kubernetes.node, state.kubernetes.pod_ranges) = (known, ranges);
            state.choose_addresses();
        });
    }
}

/// What the Node lacks, if anything.
fn patch(object: &Value, wanted: &NodeMetadata) -> Option<Value> {
    let metadata = &object["metadata"];
    let note = |what| format!("talos.dev/owned-{what}");
    let owned = |what| -> Vec<String> {
        serde_json::from_str(metadata["annotations"][note(what)].text()).unwrap_or_default()
    };
    let merged = |what, wanted: &BTreeMap<String, String>| {
        let dropped = owned(what).into_iter().map(|key| (key, Value::Null));
        let set = wanted.iter().map(|(key, value)| (key.clone(), json!(value)));
        Value::Object(dropped.chain(set).collect())
    };
    let mut annotations = merged("annotations", &wanted.annotations);
    for (what, wanted) in [
        ("labels", &wanted.labels),
        ("annotations", &wanted.annotations),
        ("taints", &wanted.taints),
    ] {
        let keys = json!(Vec::from_iter(wanted.keys())).to_string();
        annotations[note(what)] = json!((!wanted.is_empty()).then_some(keys));
    }

    let mut taints = object["spec"]["taints"].list().to_vec();
    let is_stale =
        |key: &str| !wanted.taints.contains_key(key) && owned("taints").contains(&key.into());
    taints.retain(|taint| !is_stale(taint["key"].text()));
    for (key, text) in &wanted.taints {
        if !taints.iter().any(|taint| taint["key"] == **key) {
            let (value, effect) = text.split_once(':').unwrap_or(("", text));
            taints.push(json!({"key": key, "value": value, "effect": effect}));
        }
    }
    let patch = json!({
        "metadata": {
            "resourceVersion": metadata["resourceVersion"],
            "labels": merged("labels", &wanted.labels),
            "annotations": annotations,
        },
        "spec": {"taints": taints},
    });
    (!object.covers(&patch)).then_some(patch)
}
