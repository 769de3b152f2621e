//! Experiments that change nothing that lasts.

use std::net::IpAddr;

use anyhow::{Context, Result};

use super::Fact::*;
use super::unguarded;
use super::{Cluster, Seen};
use crate::clients::etcd;
use crate::clients::talos::{self, Error, kind};
use crate::guard::call;
use crate::model::MemberId;
use crate::talos_move::inspect::Source;

pub async fn look(cluster: &Cluster, seen: &mut Seen) -> Result<()> {
    let node = &cluster.second;
    let client = node.client().await?;
    let (own, members) = (cluster.voter(node).await?, cluster.members().await?);
    let name = members.iter().find(|member| member.id == own).and_then(|own| own.name.as_ref());
    seen.note(MemberIsNamedAfterHost, name == Some(&node.name), name);

    for (fact, source) in
        [(SnapshotHasChecksum, Source::Snapshot), (DatabaseCanBeRead, Source::RawFile)]
    {
        let is_hashed = node.download(source).await.map(|copy| copy.snapshot.is_hashed());
        seen.note(
            fact,
            is_hashed.as_ref().is_ok_and(|own| *own == (source == Source::Snapshot)),
            is_hashed,
        );
    }

    let (settings, listeners) = (node.config.settings(), client.etcd_listeners().await?);
    if settings.etcd_advertised.is_empty() && settings.etcd_listen.is_empty() {
        seen.note(EtcdListensEverywhere, listeners.iter().any(IpAddr::is_unspecified), listeners);
    } else {
        seen.skip(EtcdListensEverywhere, "the config sets subnets for etcd");
    }

    match etcd::Member::connect(&client).await {
        Ok(mut member) => drop(seen.require(AdminCertificateWorks, member.read().await)),
        Err(error) => seen.skip(AdminCertificateWorks, format!("{error:#}")),
    }

    let listed = client.get(kind::ENDPOINTS, "controlplane").await?.unwrap_or_default();
    let listed = Vec::from_iter(listed.addresses.iter().filter_map(talos::address));
    seen.note(EndpointIsListed, listed.contains(&cluster.first.address), listed);

    if node.address.is_ipv4() {
        let is_known = client.has_neighbour(cluster.first.address).await;
        seen.note(ArpTableCanBeRead, matches!(is_known, Ok(true)), is_known);
    } else {
        seen.skip(ArpTableCanBeRead, "the nodes use IPv6");
    }
    Ok(())
}

pub async fn refusals(cluster: &Cluster, seen: &mut Seen) -> Result<()> {
    let client = cluster.second.client().await?;
    for (fact, reply, words) in [
        (EtcdCannotBeRestarted, client.restart_service("etcd").await, "doesn't support"),
        (
            BootstrapNeedsEmptyFolder,
            client.bootstrap_empty(unguarded(call::Restore)).await,
            "etcd data directory is not empty",
        ),
        (
            UnknownMemberIsNotFound,
            client.remove_member(unguarded(call::Remove(MemberId(1)))).await,
            "member not found",
        ),
    ] {
        seen.note(fact, says(&reply, words), reply);
    }
    Ok(())
}

pub(super) fn says(reply: &Result<(), Error>, words: &str) -> bool {
    matches!(reply, Err(Error::Status { message, .. }) if message.contains(words))
}

pub async fn leadership(cluster: &Cluster, seen: &mut Seen) -> Result<()> {
    let leader = async || {
        cluster.first.until("know the leader", |live| Some(live.etcd.status?.leader)).await
    };
    let (before, mut roles) = (leader().await?, Vec::new());
    for node in [&cluster.first, &cluster.second, &cluster.third] {
        roles.push((cluster.voter(node).await? == before, node));
    }
    let find = |leads| {
        roles.iter().find(|own| own.0 == leads).map(|own| own.1).context("there is no leader")
    };

    let reply = find(false)?.client().await?.forfeit_leadership().await;
    let after = leader().await?;
    seen.note(FollowerForfeitsNothing, reply.is_ok() && after == before, (reply, after));

    let hand_over = async {
        find(true)?.client().await?.forfeit_leadership().await?;
        cluster
            .first
            .until("see another leader", |live| {
                live.etcd.status.filter(|own| own.has_leader() && own.leader != before)
            })
            .await
    };
    seen.require(LeaderHandsOver, hand_over.await).map(drop)
}
