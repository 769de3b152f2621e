//! Experiments in which one member goes and comes back.

use anyhow::{Context, Result, anyhow, ensure};
use backon::Retryable;

use super::Fact::*;
use super::cluster::Node;
use super::unguarded;
use super::{Cluster, Seen};
use crate::clients::talos::{ApplyMode, kind};
use crate::guard::call;
use crate::model::Service;
use crate::model::script::Move;
use crate::talos_move::drive::container::{Container, Script};

/// A leader would cost an election, during which the call may fail.
pub(super) async fn make_leave(node: &Node) -> Result<()> {
    let client = node.client().await?;
    client.forfeit_leadership().await?;
    Ok(client.leave_etcd(unguarded(call::Leave)).await?)
}

pub async fn leave(cluster: &Cluster, seen: &mut Seen) -> Result<()> {
    let node = &cluster.third;
    let old = cluster.voter(node).await?;
    seen.require(LeaveRemovesMember, make_leave(node).await)?;
    let member = cluster.member(node).await?;
    seen.note(LeaveRemovesMember, member.is_none(), member);
    let is_empty = !node.up().await?.etcd.has_data;
    seen.require(LeaveDeletesData, is_empty.then_some(()).context("its folder is not empty"))?;

    let (service, member) = (node.later().await?.etcd.service, cluster.member(node).await?);
    seen.note(NoJoinBeforeReboot, service == Service::Ended && member.is_none(), (service, member));

    let boot = seen.require(NoAddressHoldsEtcd, node.hold().await)?.boot;
    let etcd = node.later().await?.etcd;
    // On a slow node, etcd also waits for other things.
    let spec = node.client().await?.get(kind::ETCD_SPEC, "etcd").await?;
    let is_held = spec.is_none() && etcd.service == Service::Waiting && !etcd.has_data;
    seen.note(NoAddressHoldsEtcd, is_held, (etcd, spec));

    node.apply(&node.config, ApplyMode::Live).await?;
    let new = seen.require(ApplyMakesItJoin, cluster.voter(node).await)?;
    let has_rebooted = node.up().await?.boot != boot;
    seen.note(
        ApplyMakesItJoin,
        new != old && !has_rebooted,
        format_args!("member {new}, rebooted: {has_rebooted}"),
    );
    Ok(())
}

pub async fn rejoin(cluster: &Cluster, seen: &mut Seen) -> Result<()> {
    let node = &cluster.second;
    make_leave(node).await?;
    node.reboot(&node.config).await?;
    seen.require(RebootMakesItJoin, cluster.voter(node).await).map(drop)
}

pub async fn removal(cluster: &Cluster, seen: &mut Seen) -> Result<()> {
    let node = &cluster.third;
    let member = cluster.voter(node).await?;
    node.client().await?.forfeit_leadership().await?;
    cluster.remove(member).await?;
    let etcd = node.later().await?.etcd;
    seen.note(RemovalKeepsData, etcd.has_data && !etcd.is_serving(), etcd);

    let boot = node.hold().await?.boot;
    let (session, script) = (node.session().await?, Move::new(&boot, "conformance")?);
    let (folder, timeout) = (script.folder(), node.patience.timeout);
    let container = Container { session: &session, guard: &super::Unguarded, image: None, timeout };
    // containerd may still be starting.
    let objection = (|| container.run(Script::Move(&script)))
        .retry(node.patience.retries())
        .when(|failure| failure.is_transient)
        .await
        .map_err(|failure| anyhow!(failure.error))?;
    let is_there = !session.client.entries(&folder).await?.is_empty();
    seen.note(ContainerMovesData, objection.is_none() && is_there, objection);

    let wiped = async {
        node.wipe(&node.config).await?;
        ensure!(
            node.client().await?.entries(&folder).await?.is_empty()
                || node.config.settings().etcd_volume,
            "/var is still there"
        );
        cluster.voter(node).await
    };
    seen.require(WipeMakesItJoin, wiped.await).map(drop)
}

pub async fn second_cluster(cluster: &Cluster, seen: &mut Seen) -> Result<()> {
    let node = &cluster.third;
    make_leave(node).await?;
    let founded = async {
        node.client().await?.bootstrap_empty(unguarded(call::Restore)).await?;
        node.until("serve", |live| live.etcd.members).await
    };
    let own = seen.require(BootstrapStartsSecondCluster, founded.await)?;
    let real = cluster.members().await?;
    seen.note(BootstrapStartsSecondCluster, (own.len(), real.len()) == (1, 2), (own, real));
    Ok(())
}
