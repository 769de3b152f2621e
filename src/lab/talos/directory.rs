//! How a node learns where the control planes are: from its cluster endpoint, from the API server
//! behind that, and from discovery. It forgets all of it when it reboots.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::api;
use crate::lab::kubernetes;
use crate::lab::net::gateway::{self, Service};
use crate::lab::node::{Affiliate, Node, ServiceId, State, dns};

const API_SERVER_PORT: u16 = 6443;
const API_SERVER_START: Duration = Duration::from_secs(15);
const API_SERVER_LEASE: Duration = Duration::from_secs(15);
const REFRESH: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(2);

pub async fn learn(node: Node) {
    let endpoint = |state: &State| {
        let cluster = &state.config.value.cluster;
        (cluster.endpoint_host.clone(), cluster.endpoint_port, state.config.updates)
    };
    let discovery = |state: &State| state.config.value.cluster.discovery;
    tokio::join!(
        node.follow(endpoint, |(host, port, _)| watch_api_servers(&node, host, port)),
        node.follow(discovery, |enabled| discover(&node, enabled)),
    );
}

async fn watch_api_servers(node: &Node, host: String, port: u16) {
    let endpoint = loop {
        match dns::resolve(node, &host).await {
            Ok(address) => break address,
            Err(_) => node.pause(REFRESH).await,
        }
    };
    node.update(|state| state.endpoint = Some(endpoint));
    if node.kubernetes().is_some() {
        return kubernetes::watch_api_servers(node).await;
    }
    loop {
        if let Ok(listed) = ask_api_server(endpoint, port).await
            && node.read(|state| state.api_servers != listed)
        {
            node.update(|state| state.api_servers = listed);
        }
        // A worker that knows all API servers asks less often, so that a hundred of them cost little.
        let knows_all = !node.config().role.runs_etcd()
            && node.read(|state| state.api_servers.len())
                == node.env.scenario.control_planes().count();
        node.pause(if knows_all { 6 * REFRESH } else { REFRESH }).await;
    }
}

/// The addresses behind the `kubernetes` service.
pub async fn ask_api_server(host: IpAddr, port: u16) -> Result<Vec<IpAddr>> {
    let ask = async {
        let mut answer = Vec::new();
        TcpStream::connect((host, port)).await?.read_to_end(&mut answer).await?;
        Ok(serde_json::from_slice(&answer)?)
    };
    tokio::time::timeout(TIMEOUT, ask).await?
}

/// Stands in for kube-apiserver, in a lab without one, while the local etcd is healthy. It answers
/// one question: which API servers share that etcd cluster.
pub async fn api_server(node: Node) {
    let cluster = |state: &State| {
        state.member.filter(|_| state.runs(ServiceId::Kubelet)).map(|member| member.cluster)
    };
    let run = async |cluster| {
        node.pause(API_SERVER_START).await;
        node.report(serve(&node, cluster).await);
    };
    node.follow_some(cluster, run).await;
}

async fn serve(node: &Node, cluster: u64) -> Result<()> {
    let listener = api::listen(API_SERVER_PORT).await?;
    // It advertises the node's address as of its start, however that changes later.
    let address = node.until_some(|state| state.node_ips.first().copied()).await;
    let leases = &node.env.directory.api_servers;
    leases.lock().insert((cluster, address), None);
    let _lease = Lease { node, key: (cluster, address) };
    let is_listed = |stopped: Instant| stopped.elapsed() < node.env.scaled(API_SERVER_LEASE);
    loop {
        let (mut client, _) = listener.accept().await?;
        let listed: Vec<_> = leases
            .lock()
            .iter()
            .filter(|((of, _), stopped)| *of == cluster && stopped.is_none_or(is_listed))
            .map(|((_, address), _)| *address)
            .collect();
        let _ = client.write_all(&serde_json::to_vec(&listed)?).await;
    }
}

struct Lease<'a> {
    node: &'a Node,
    key: (u64, IpAddr),
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.node.env.directory.api_servers.lock().insert(self.key, Some(Instant::now()));
    }
}

/// A record stays as it was for as long as its node cannot reach the internet.
async fn discover(node: &Node, enabled: bool) {
    if !enabled {
        return node.update(|state| state.discovered.clear());
    }
    loop {
        if let Ok(service) = dns::resolve(node, "discovery.talos.dev").await
            && gateway::ask(service, Service::Discovery).await.is_ok()
        {
            let own = node.read(|state| Affiliate {
                identity: node.hardware.identity.clone(),
                hostname: state.hostname(),
                role: state.config.value.role,
                addresses: state.candidates(),
            });
            let mut affiliates = node.env.directory.affiliates.lock();
            affiliates.insert(own.identity.clone(), own);
            if node.read(|state| !state.discovered.iter().eq(affiliates.values())) {
                node.update(|state| state.discovered = affiliates.values().cloned().collect());
            }
        }
        node.pause(REFRESH).await;
    }
}
