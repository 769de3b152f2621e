//! How Talos reaches etcd. Like Go's client, these wait for a server for as long as the caller does.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use etcd_client::{Client, ConnectOptions, Member};
use futures::future::select_all;

use crate::lab::node::etcd::CLIENT_PORT;
use crate::lab::node::{Node, State};

const REDIAL: Duration = Duration::from_millis(150);
const CONNECT: Duration = Duration::from_secs(3);

pub async fn local(node: &Node) -> Client {
    at(node, Ipv4Addr::LOCALHOST.into(), true).await
}

/// Any etcd on the node's endpoint list, which need not include its own.
pub async fn anywhere(node: &Node) -> Result<Client> {
    let mut endpoints = Vec::from_iter(node.read(State::endpoints));
    ensure!(!endpoints.is_empty(), "no controlplane endpoints discovered yet");
    fastrand::shuffle(&mut endpoints);
    // Go's client moves on from a learner, if it has anywhere to go.
    let learner_will_do = endpoints.len() == 1;
    let attempts = endpoints.into_iter().map(|host| Box::pin(at(node, host, learner_will_do)));
    Ok(select_all(attempts).await.0)
}

pub async fn at(node: &Node, host: IpAddr, learner_will_do: bool) -> Client {
    loop {
        match dial(node, host).await {
            Ok((client, is_learner)) if learner_will_do || !is_learner => return client,
            _ => tokio::time::sleep(REDIAL).await,
        }
    }
}

async fn dial(node: &Node, host: IpAddr) -> Result<(Client, bool)> {
    let admin = node.until_some(|state| state.etcd_admin.value.clone()).await;
    let tls = admin.client_tls(&node.config().etcd.authority, &host.to_string())?;
    let options = ConnectOptions::new().with_tls(tls).with_connect_timeout(CONNECT);
    let url = format!("https://{}", SocketAddr::new(host, CLIENT_PORT));
    let mut client = Client::connect([url], Some(options)).await?;
    let is_learner = client.status().await?.is_learner();
    Ok((client, is_learner))
}

pub async fn members(client: &mut Client) -> Result<Vec<Member>> {
    Ok(client.member_list().await.map_err(plain)?.members().to_vec())
}

/// A client of Talos gets etcd's message, but not its gRPC code.
pub fn plain(error: etcd_client::Error) -> anyhow::Error {
    match error {
        etcd_client::Error::GRpcStatus(status) => anyhow!("{}", status.message()),
        other => other.into(),
    }
}
