//! Emulates kube-scheduler. It honours cordons, taints, node selectors and required node
//! affinity, and otherwise spreads each owner's pods.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::access::{Server, User, retry};
use crate::lab::host::Json;
use crate::lab::host::kube::{Api, unless_refused};
use crate::lab::node::{Node, State};

const RETRY: Duration = Duration::from_millis(500);

/// There is no election: every control plane comes to the same choice, and the first to bind wins.
pub async fn run(node: Node) {
    let way = |state: &State| (Server::nearest(&state.config.value), User::Scheduler);
    node.follow(way, |way| retry(&node, "scheduler", way, schedule)).await;
}

async fn schedule(api: Api) -> Result<()> {
    let (seen, mut has_work) = watch::channel(false);
    let look = api.watch("/api/v1/pods?fieldSelector=spec.nodeName%3D", |waiting| {
        seen.send_replace(!waiting.is_empty());
    });
    let bind = async {
        loop {
            has_work.wait_for(|has_work| *has_work).await?;
            bind_all(&api).await?;
            tokio::time::sleep(RETRY).await;
        }
    };
    tokio::select! { failure = look => failure, failure = bind => failure }
}

async fn bind_all(api: &Api) -> Result<()> {
    let (nodes, pods) = (api.list("/api/v1/nodes").await?, api.list("/api/v1/pods").await?);
    let pods = pods.iter().filter(|pod| !pod.is_deleting());
    let (waiting, placed): (Vec<_>, Vec<_>) =
        pods.partition(|pod| pod["spec"]["nodeName"].is_null());
    let owner = |pod: &Value| pod["metadata"]["ownerReferences"][0]["uid"].clone();
    let mut placed =
        Vec::from_iter(placed.into_iter().map(|pod| (pod["spec"]["nodeName"].text(), owner(pod))));
    for pod in waiting {
        let load = |node: &&str| {
            let there = placed.iter().filter(|(on, _)| on == node);
            (there.clone().filter(|(_, of)| *of == owner(pod)).count(), there.count())
        };
        let fit = nodes.iter().filter(|node| fits(&pod["spec"], node));
        let Some(node) = fit.map(Json::name).min_by_key(load) else { continue };
        let (namespace, name) = (pod.namespace(), pod.name());
        let binding = json!({"metadata": {"name": name}, "target": {"kind": "Node", "name": node}});
        let path = format!("/api/v1/namespaces/{namespace}/pods/{name}/binding");
        unless_refused(api.create(&path, &binding).await)?;
        placed.push((node, owner(pod)));
    }
    Ok(())
}

fn fits(pod: &Value, node: &Value) -> bool {
    let cordon = json!({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"});
    let cordon = (node["spec"]["unschedulable"] == true).then_some(&cordon);
    let mut taints = node["spec"]["taints"].list().iter().chain(cordon);
    let is_tolerated = |taint: &Value| {
        taint["effect"] == "PreferNoSchedule"
            || pod["tolerations"].list().iter().any(|toleration| tolerates(toleration, taint))
    };
    let required =
        &pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    let terms = required["nodeSelectorTerms"].list();
    let labels = &node["metadata"]["labels"];
    let has_label = |rule: &Value| obeys(&labels[rule["key"].text()], rule);
    let is_met = |term: &Value| {
        term["matchFields"].list().iter().all(|rule| obeys(&node["metadata"]["name"], rule))
            && term["matchExpressions"].list().iter().all(has_label)
    };
    taints.all(is_tolerated)
        && (pod["nodeSelector"].is_null() || labels.covers(&pod["nodeSelector"]))
        && (terms.is_empty() || terms.iter().any(is_met))
}

fn tolerates(toleration: &Value, taint: &Value) -> bool {
    let agrees = |key: &str| toleration[key].is_null() || toleration[key] == taint[key];
    agrees("key")
        && agrees("effect")
        && (toleration["operator"] == "Exists"
            || toleration["value"].text() == taint["value"].text())
}

fn obeys(value: &Value, rule: &Value) -> bool {
    match rule["operator"].text() {
        "In" => rule["values"].list().contains(value),
        "NotIn" => !rule["values"].list().contains(value),
        "Exists" => !value.is_null(),
        "DoesNotExist" => value.is_null(),
        _ => false,
    }
}
