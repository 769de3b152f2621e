//! A scenario's admission webhooks, as an API server reaches them through their Services.
//!
//! One answers only while a pod behind its Service is ready and on the pod network. It admits everything,
//! and gives each new pod a container `sidecar`.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::access::local_admin;
use super::pods::pod_ranges;
use crate::lab::host::pki::{self, Key, Purpose};
use crate::lab::host::{Json, admission};
use crate::lab::net::{Device, Stack};
use crate::lab::node::{Node, State};

/// Lets the API server trust the webhooks in an object, as cert-manager would.
pub fn trusted(object: &Value, authority: &pki::Pair) -> Value {
    let mut object = object.clone();
    for hook in object.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten() {
        hook["clientConfig"]["caBundle"] = pki::base64(&authority.crt).into();
    }
    object
}

pub async fn serve(node: Node) -> Result<()> {
    let objects = node.env.scenario.kubernetes.iter().flat_map(|own| &own.objects);
    let services =
        objects.flat_map(|own| own["webhooks"].list()).map(|own| &own["clientConfig"]["service"]);
    let names = Vec::from_iter(
        services.map(|own| format!("{}.{}.svc", own["name"].text(), own["namespace"].text())),
    );
    if names.is_empty() {
        return Ok(());
    }
    let certificate =
        node.config().kubernetes.authority.issue(Purpose::Server(&names), Key::ecdsa()?)?;
    let (listener, own) = (TcpListener::bind((Ipv4Addr::UNSPECIFIED, 443)).await?, node.clone());
    tokio::spawn(admission::serve(listener, certificate, move |at, request| {
        judge(own.clone(), at, request)
    }));

    // On the loopback device, an address brings its whole subnet.
    let (stack, ranges) = (Stack::of_this_thread().await?, |state: &State| {
        state.config.value.cluster.service_subnets.clone()
    });
    let take = async |ranges: Vec<_>| {
        for range in ranges {
            node.report(stack.add_address(Device::Loopback, range).await);
        }
    };
    node.follow(ranges, take).await;
    Ok(())
}

async fn judge(node: Node, dialled: IpAddr, request: Value) -> Result<Value> {
    let api = local_admin(&node).await?;
    let services =
        api.list(&format!("/api/v1/services?fieldSelector=spec.clusterIP%3D{dialled}")).await?;
    let service = services.first().context("no Service has that address")?;
    let (nodes, pods) = (
        api.list("/api/v1/nodes").await?,
        format!("/api/v1/namespaces/{}/pods", service.namespace()),
    );
    let answers = |pod: &Value| {
        let address = pod["status"]["podIP"].text().parse::<IpAddr>();
        let ranges =
            nodes.iter().filter(|own| own.name() == pod["spec"]["nodeName"]).flat_map(pod_ranges);
        pod["metadata"]["labels"].covers(&service["spec"]["selector"])
            && pod["status"]["containerStatuses"][0]["ready"] == true
            && !pod.is_deleting()
            && address.is_ok_and(|address| ranges.into_iter().any(|range| range.contains(&address)))
    };
    ensure!(api.list(&pods).await?.iter().any(answers), "no pod answers");

    let containers = request["object"]["spec"]["containers"].list();
    if containers.is_empty() || containers.iter().any(|own| own["name"] == "sidecar") {
        return Ok(json!({"allowed": true}));
    }
    let patch = json!([{"op": "add", "path": "/spec/containers/-", "value": {"name": "sidecar", "image": "sidecar"}}]);
    Ok(json!({"allowed": true, "patchType": "JSONPatch", "patch": pki::base64(patch.to_string())}))
}
