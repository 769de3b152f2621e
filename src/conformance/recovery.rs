//! Experiments that take the whole of etcd down.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::Fact::*;
use super::looking::says;
use super::membership::make_leave;
use super::unguarded;
use super::{Cluster, Seen};
use crate::clients::talos::{ApplyMode, Error};
use crate::guard::call;
use crate::model::Service;
use crate::state::snapshot::compare;
use crate::talos_move::inspect::{Download, Source};

const ANSWER: Duration = Duration::from_secs(10);

pub async fn without_quorum(cluster: &Cluster, seen: &mut Seen) -> Result<()> {
    let node = &cluster.first;
    let (member, before) = (cluster.voter(node).await?, node.download(Source::Snapshot).await?);
    let [second, third] = cluster.others().map(|other| other.hold());
    tokio::try_join!(second, third)?;

    let client = node.client().await?;
    let members = client.etcd_members(ANSWER.min(node.patience.watch)).await;
    let answers = (
        client.etcd_status(ANSWER).await.map(drop),
        node.download(Source::Snapshot).await.map(drop),
    );
    // A failure shows nothing unless the node answers other calls.
    let is_etcds = |error: &Error| {
        answers.0.is_ok() && matches!(error, Error::Timeout { .. } | Error::Status { .. })
    };
    match members {
        Err(error) if !is_etcds(&error) => seen.skip(MemberListNeedsQuorum, error),
        members => seen.note(MemberListNeedsQuorum, members.is_err(), members),
    }
    seen.note(SnapshotNeedsNoQuorum, answers.0.is_ok() && answers.1.is_ok(), answers);

    if !cluster.release.can_force_new_cluster() {
        seen.skip(ForceKeepsMember, "reip does not use it with this version's etcd");
        for other in cluster.others() {
            other.apply(&other.config, ApplyMode::Live).await?;
        }
        return Ok(());
    }
    let forced = async {
        node.reboot(&node.config.forcing_new_cluster()?).await?;
        let members = cluster.members().await?;
        ensure!(members.iter().map(|own| own.id).eq([member]), "the members are {members:?}");
        has_the_keys(cluster, &before).await
    };
    seen.require(ForceKeepsMember, forced.await)?;
    // The process keeps the flag until its next start.
    node.reboot(&node.config).await.map(drop)
}

pub async fn restore(cluster: &Cluster, seen: &mut Seen) -> Result<()> {
    let node = &cluster.first;
    for other in cluster.others() {
        make_leave(other).await?;
    }
    let before = node.download(Source::Snapshot).await?;
    let reply = node.client().await?.leave_etcd(unguarded(call::Leave)).await;
    seen.note(LastMemberCannotLeave, says(&reply, "not enough started members"), reply);

    node.wipe(&node.config).await?;
    node.until("ask to join", |live| (live.etcd.service == Service::Preparing).then_some(()))
        .await?;
    let restored = async {
        let client = node.client().await?;
        client.upload_snapshot(before.file.reopen()?).await?;
        client.bootstrap_from_upload(unguarded(call::Restore)).await?;
        let members = cluster.members().await?;
        ensure!(members.len() == 1, "the members are {members:?}");
        has_the_keys(cluster, &before).await
    };
    seen.require(RecoverRestoresSnapshot, restored.await)
}

async fn has_the_keys(cluster: &Cluster, before: &Download) -> Result<()> {
    let now = cluster.first.download(Source::Snapshot).await?;
    let comparison = compare(&before.snapshot, &now.snapshot)?;
    ensure!(comparison.lost == 0, "keys are missing: {comparison:?}");
    Ok(())
}
