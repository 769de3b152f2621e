//! The shared address, held by the winner of an election in the real etcd.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use etcd_client::Client;
use futures::future::join_all;

use crate::lab::node::{Node, ServiceId, State};
use crate::lab::talos::etcd;

const SESSION: Duration = Duration::from_secs(60);
/// A shorter lease would run out during one of etcd's own elections.
const SHORTEST_SESSION: Duration = Duration::from_secs(5);

pub async fn control(node: Node) {
    let wanted = |state: &State| {
        let vips = state.config.value.links.vips.iter().map(|(_, vip)| *vip);
        let vips = vips.filter(|_| state.runs(ServiceId::Etcd) && !state.is_going_down());
        // The holder also resigns when its API server's pod goes away.
        (vips.collect::<Vec<_>>(), state.kubernetes.api_server_changes)
    };
    node.follow(wanted, |(vips, _)| join_all(vips.into_iter().map(|vip| compete(&node, vip))))
        .await;
}

async fn compete(node: &Node, vip: IpAddr) {
    loop {
        node.until(|state| state.member.is_some()).await;
        node.report(campaign(node, vip).await);
        node.pause(Duration::from_secs(5)).await;
    }
}

async fn campaign(node: &Node, vip: IpAddr) -> Result<()> {
    let ttl = node.env.scaled(SESSION).max(SHORTEST_SESSION);
    let mut client = etcd::local(node).await;
    let lease = client.lease_grant(ttl.as_secs().try_into()?, None).await?.id();
    let session = Session { node: node.clone(), client: client.clone(), lease, vip };
    let name = node.read(State::hostname);
    let win = async {
        let election = format!("talos:v1:vip:election:{vip}");
        let leader =
            client.leader(election.clone()).await.ok().and_then(|mut reply| reply.take_kv());
        if let Some(earlier_self) = leader.filter(|leader| leader.value() == name.as_bytes()) {
            client.delete(earlier_self.key(), None).await?;
        }
        client.campaign(election, name.clone(), lease).await?;
        node.update(|state| state.vips.insert(vip));
        anyhow::Ok(())
    };
    tokio::try_join!(win, session.keep_alive(ttl)).map(drop)
}

/// Dropping it gives up the address, and tells etcd so if that still answers.
struct Session {
    node: Node,
    client: Client,
    lease: i64,
    vip: IpAddr,
}

impl Session {
    async fn keep_alive(&self, ttl: Duration) -> Result<()> {
        let (mut keeper, mut answers) = self.client.clone().lease_keep_alive(self.lease).await?;
        loop {
            tokio::time::sleep(ttl / 4).await;
            keeper.keep_alive().await?;
            let answer = tokio::time::timeout(ttl * 3 / 4, answers.message()).await??;
            ensure!(answer.is_some_and(|answer| answer.ttl() > 0), "etcd session closed");
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.node.update(|state| state.vips.remove(&self.vip));
        let (mut client, lease) = (self.client.clone(), self.lease);
        self.node.runtime.spawn(async move { client.lease_revoke(lease).await });
    }
}
