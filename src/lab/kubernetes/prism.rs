//! KubePrism: a port on each node's loopback that leads to any API server that the node knows of.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::Result;
use tokio::net::{TcpListener, TcpStream};

use super::access::Server;
use crate::lab::net::gateway;
use crate::lab::node::{Node, State};

const TIMEOUT: Duration = Duration::from_secs(2);

pub async fn serve(node: Node) {
    let port = |state: &State| state.config.value.kubernetes.prism_port;
    node.follow_some(port, async |port| node.report(listen(&node, port).await)).await;
}

async fn listen(node: &Node, port: u16) -> Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    loop {
        tokio::spawn(relay(node.clone(), listener.accept().await?.0));
    }
}

async fn relay(node: Node, client: TcpStream) -> Result<()> {
    let (config, discovered) =
        node.read(|state| (state.config(), state.discovered_control_planes()));
    let port = config.kubernetes.api_port;
    let local = config.role.runs_etcd().then_some(Ipv4Addr::LOCALHOST.into());
    let mut upstreams =
        Vec::from_iter(local.into_iter().chain(discovered).map(|ip| SocketAddr::new(ip, port)));
    upstreams.extend(Server::endpoint(&config).locate(&node).await.ok());
    gateway::relay(client, upstreams, TIMEOUT).await
}
