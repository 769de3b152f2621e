//! Time sync, which etcd, trustd and the kubelet wait for. The clock is the host's; what is real
//! is the need for a path to the server.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

use crate::lab::net::gateway::{self, Service};
use crate::lab::node::{Node, dns};

pub async fn sync(node: Node) {
    let booted = Instant::now();
    node.until(|state| !state.network.time_servers.is_empty()).await;
    loop {
        let config = node.config();
        let gave_up =
            config.time.boot_timeout.is_some_and(|limit| booted.elapsed() > node.env.scaled(limit));
        if config.time.disabled || gave_up || any_answers(&node).await {
            return node.update(|state| state.time_synced = true);
        }
        node.pause(Duration::from_secs(2)).await;
    }
}

async fn any_answers(node: &Node) -> bool {
    for server in node.read(|state| state.network.ntp_servers()) {
        if query(node, &server).await.is_ok() {
            return true;
        }
    }
    false
}

/// Fails in the words of Go's network library.
pub async fn query(node: &Node, server: &str) -> Result<()> {
    let host = dns::resolve(node, server).await?;
    let at = SocketAddr::new(host, Service::Ntp as u16);
    gateway::ask(host, Service::Ntp).await.map_err(|error| anyhow!(dns::go_error(at, &error)))
}
