//! Joining, leaving, and keeping the member's peer URLs up to date.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use etcd_client::MemberAddOptions;
use tokio::time::{timeout, timeout_at};

use super::{DATA, anywhere, client, local, members, plain, remove_folder, stop};
use crate::lab::host::{commas, host_of};
use crate::lab::node::etcd::{EtcdSpec, Membership, cluster_entries};
use crate::lab::node::{Node, State};
use crate::lab::scenario::Deviation;

const JOIN: Duration = Duration::from_secs(30 * 60);
const PROMOTION: Duration = Duration::from_secs(10 * 60);
const MEMBER_ID: Duration = Duration::from_secs(3 * 60);
const REMOVAL: Duration = Duration::from_secs(5 * 60);
/// This is scaled while Talos waits for a server to appear, but not while etcd works.
const ATTEMPT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
#[error("failed to get local etcd member ID: context deadline exceeded")]
pub struct NoMemberId;

/// Adds this node as a learner. Returns its ID and `initial-cluster`, from the URLs that the
/// members have registered, whether or not those still lead anywhere.
pub async fn join(node: &Node, spec: &EtcdSpec) -> Result<(u64, String)> {
    let (started, mut said) = (Instant::now(), String::new());
    loop {
        let attempt = timeout(ATTEMPT, add_learner(node, spec)).await;
        let why = match attempt.context("context deadline exceeded").flatten() {
            Ok(joined) => return Ok(joined),
            Err(error) => format!("{error:#}"),
        };
        ensure!(
            started.elapsed() < node.env.scaled(JOIN),
            "failed to build initial etcd cluster: {why}"
        );
        if why != said {
            node.log(format_args!("etcd is waiting to join: {why}"));
            said = why;
        }
        node.pause(Duration::from_millis(fastrand::u64(3000..4000))).await;
    }
}

async fn add_learner(node: &Node, spec: &EtcdSpec) -> Result<(u64, String)> {
    let client = node.within(ATTEMPT, anywhere(node)).await;
    let mut client = client.context("no etcd on the endpoint list answers")??;
    for old in members(&mut client).await?.iter().filter(|member| member.name() == spec.name) {
        let removed = client.member_remove(old.id()).await;
        removed.map_err(plain).context("error removing self from the member list")?;
    }
    let learner = Some(MemberAddOptions::new().with_is_learner());
    let added = client.member_add(spec.peer_urls(), learner).await;
    let added = added.map_err(plain).context("error adding member")?;
    let id = added.member().context("etcd names no new member")?.id();
    let entries = members(&mut client).await?.into_iter().map(|member| {
        let name = if member.id() == id { &spec.name } else { member.name() };
        cluster_entries(name, member.peer_urls())
    });
    Ok((id, commas(entries)))
}

/// After the timeout or a reboot, nothing ever promotes the learner.
pub async fn promote(node: &Node, id: u64) {
    let keep_trying = async {
        loop {
            if let Some(Ok(mut client)) = node.within(ATTEMPT, anywhere(node)).await
                && let Ok(Ok(_)) = timeout(ATTEMPT, client.member_promote(id)).await
            {
                return;
            }
            node.pause(Duration::from_secs(15)).await;
        }
    };
    let promoted = node.within(PROMOTION, keep_trying).await.is_some();
    let outcome = if promoted { "promoted" } else { "gave up promoting" };
    node.log(format_args!("{outcome} its etcd member"));
}

/// If this is dropped between the removal and the deletion, the data stays on the disk.
pub async fn leave(
    node: &Node,
    midway: impl Future<Output = Result<(), tonic::Status>>,
) -> Result<()> {
    let id = own_id(node).await?;
    let deadline = Instant::now() + node.env.scaled(REMOVAL);
    // etcd never answers a removal that it passed to a leader that is gone.
    let attempt = || timeout_at(deadline.into(), remove(node, id));
    while let Err(error) = attempt().await.context("timeout").flatten() {
        let says = |words| format!("{error:#}").contains(words);
        let version = node.version();
        if says("member not found") && (version.minor, version.patch) >= (9, 1) {
            break;
        }
        if !(says("unhealthy cluster") || says("server stopped")) {
            node.log(format_args!("leave failed: {error:#}"));
            // An etcd that removes itself may exit before it has answered.
            if says("h2 protocol error") || says("transport error") {
                midway.await?;
            }
            return Err(error);
        }
        node.pause(Duration::from_secs(10)).await;
    }
    midway.await?;
    stop(node).await;
    if !node.env.deviates(Deviation::LeaveKeepsData) {
        remove_folder(&node.path(DATA))?;
    }
    node.log("left etcd");
    Ok(())
}

pub async fn remove(node: &Node, id: u64) -> Result<()> {
    let removed = anywhere(node).await?.member_remove(id).await;
    removed.map(drop).map_err(plain).with_context(|| format!("failed to remove member {id}"))
}

/// Gives the leadership to the first other member, healthy or not, and returns its name.
pub async fn forfeit(node: &Node) -> Result<Option<String>> {
    let id = own_id(node).await?;
    let list = members(&mut anywhere(node).await?).await.context("failed to list etcd members")?;
    let Some(successor) = list.iter().find(|member| member.id() != id) else {
        bail!("cannot forfeit leadership, only one member");
    };
    let own = list.iter().find(|member| member.id() == id);
    let own = own.ok_or_else(|| anyhow!("failed to find \"{id:016x}\" in list of etcd members"))?;
    // The registered client URL, which is stale after a live change of address.
    let Some(url) = own.client_urls().first() else { return Ok(None) };
    let host = host_of(&url.parse()?).unwrap_or_default().parse()?;
    let mut client = client::at(node, host, true).await;
    if client.status().await.map_err(plain)?.leader() != id {
        return Ok(None);
    }
    client.move_leader(successor.id()).await.map_err(plain)?;
    Ok(Some(successor.name().into()))
}

async fn own_id(node: &Node) -> Result<u64, NoMemberId> {
    let member = node.within(MEMBER_ID, node.until_some(|state| state.member)).await;
    member.map(|member| member.id).ok_or(NoMemberId)
}

/// Runs only when the spec, the certificates or the health change, and never checks that etcd
/// listens where it says.
pub async fn advertise(node: Node) {
    let inputs =
        |state: &State| Some((state.member?, state.etcd_spec.clone()?, state.etcd_admin.updates));
    let correct = async |(member, spec, _): (Membership, EtcdSpec, u64)| {
        // Raft silently drops a change of membership that arrives while another is pending.
        let attempt = || timeout(ATTEMPT, set_peer_urls(&node, member.id, spec.peer_urls()));
        while let Err(error) = attempt().await.context("context deadline exceeded").flatten() {
            node.log(format_args!("error updating advertised peers: {error:#}"));
            node.pause(Duration::from_secs(5)).await;
        }
    };
    node.follow_some(inputs, correct).await;
}

async fn set_peer_urls(node: &Node, id: u64, urls: Vec<String>) -> Result<()> {
    let mut client = local(node).await;
    let list = members(&mut client).await?;
    if !list.iter().any(|member| member.id() == id && member.peer_urls() == urls) {
        client.member_update(id, urls.clone()).await.map_err(plain)?;
        node.log(format_args!("updated its etcd peer URLs to {urls:?}"));
    }
    Ok(())
}
