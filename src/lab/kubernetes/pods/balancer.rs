//! MetalLB's controller as it was before 0.14: it keeps its pools for as long as the new ones lack an
//! address that is in use.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;
use ipnet::{IpAddrRange, IpNet, Ipv4AddrRange};
use serde_json::{Value, json};

use super::sandbox::Container;
use crate::lab::host::Json;
use crate::lab::host::kube::Api;

const PAUSE: Duration = Duration::from_secs(15);

pub async fn run(container: &Container<'_>) -> Result<()> {
    let mut pools = None;
    loop {
        if let Ok(api) = container.dial_in_cluster().await {
            while assign(&api, &mut pools).await.is_ok() {
                container.set_ready(true);
                container.host.node.pause(PAUSE).await;
            }
        }
        container.host.node.pause(PAUSE).await;
    }
}

async fn assign(api: &Api, pools: &mut Option<Vec<IpAddr>>) -> Result<()> {
    let listed = api.list("/apis/metallb.io/v1beta1/ipaddresspools").await?;
    let entries = listed.iter().flat_map(|pool| pool["spec"]["addresses"].list());
    let offered = Vec::from_iter(entries.filter_map(|entry| addresses(entry.text())).flatten());
    let mut services = api.list("/api/v1/services").await?;
    services.retain(|service| service["spec"]["type"] == "LoadBalancer");
    let given =
        |service: &Value| service["status"]["loadBalancer"]["ingress"][0]["ip"].text().parse().ok();
    let mut taken = Vec::<IpAddr>::from_iter(services.iter().filter_map(given));
    if taken.iter().all(|own| offered.contains(own)) {
        *pools = None;
    }
    let pool = pools.get_or_insert(offered);

    for service in &services {
        let annotation = service["metadata"]["annotations"]["metallb.io/loadBalancerIPs"].as_str();
        let now = given(service);
        let is_free =
            |own: &IpAddr| pool.contains(own) && (now == Some(*own) || !taken.contains(own));
        let address = match annotation.or(service["spec"]["loadBalancerIP"].as_str()) {
            Some(asked) => asked.parse().ok().filter(is_free),
            None => now.filter(is_free).or(pool.iter().copied().find(is_free)),
        };
        if address != now {
            taken.extend(address);
            let path = format!(
                "/api/v1/namespaces/{}/services/{}/status",
                service.namespace(),
                service.name()
            );
            let ingress = address.map(|ip| json!([{"ip": ip}]));
            api.patch(&path, &json!({"status": {"loadBalancer": {"ingress": ingress}}})).await?;
        }
    }
    Ok(())
}

fn addresses(entry: &str) -> Option<IpAddrRange> {
    match entry.split_once('-') {
        Some((first, last)) => {
            Some(Ipv4AddrRange::new(first.parse().ok()?, last.parse().ok()?).into())
        }
        None => Some(entry.parse::<IpNet>().ok()?.hosts()),
    }
}
