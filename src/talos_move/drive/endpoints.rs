//! Talos leaves and joins through a node's list of endpoints, and trusts whichever etcd answers there.
//! If that is another cluster, a Leave deletes a voter's data without removing the voter, and a join
//! goes astray. So each is preceded by a proof that the list leads here.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::anyhow;
use futures::future::join_all;

use super::TalosDriver;
use crate::clients::talos::{self, ApplyMode, Client, kind};
use crate::engine::Failure;
use crate::guard::call;
use crate::model::{Member, NodeName, advice};
use crate::talos_move::runbook::ConfigStage;

const DEADLINE: Duration = Duration::from_secs(10);

impl TalosDriver<'_> {
    pub(super) async fn leave(&self, node: &NodeName) -> Result<(), Failure> {
        let client = self.fleet.client(node).await?;
        let members = self.only_this_cluster_at(endpoints(&client, |_| true).await?).await?;
        let found =
            client.while_present(client.members_at_its_endpoints()).await.map_err(|error| {
                Failure::transient(anyhow!("none of the node's endpoints leads to etcd ({error})"))
            })?;
        same_cluster(&members, &found, format_args!("the endpoints of {node}"))?;
        Ok(client.leave_etcd(self.permit(node, call::Leave).await?).await?)
    }

    /// The joiner's list begins anew at its boot, with its cluster endpoint and what discovery knows.
    pub(super) async fn reboot_to_join(&self, node: &NodeName) -> Result<(), Failure> {
        let client = self.fleet.client(node).await?;
        let endpoint = self.config(node, ConfigStage::Moved)?.settings().endpoint_address();
        let survivor = self.fleet.client(&self.book.survivor).await?;
        let is_shared =
            |list: &str| list == "discovery" || (list == "controlplane" && endpoint.is_none());
        let mut addresses = endpoints(&survivor, is_shared).await?;
        addresses.extend(endpoint);
        self.only_this_cluster_at(addresses).await?;
        Ok(client.reboot(self.permit_reboot(node).await?).await?)
    }

    pub(super) async fn apply_to_join(&self, node: &NodeName) -> Result<(), Failure> {
        self.only_this_cluster_at(endpoints(&self.fleet.client(node).await?, |_| true).await?)
            .await?;
        self.apply(node, ConfigStage::Moved, ApplyMode::Live).await
    }

    /// Gives the members. Every control plane is asked, listed or not, since a VIP can move to it.
    async fn only_this_cluster_at(
        &self,
        mut addresses: BTreeSet<IpAddr>,
    ) -> Result<Vec<Member>, Failure> {
        let survivor = self.fleet.client(&self.book.survivor).await?;
        let members = survivor.while_present(survivor.etcd_members(DEADLINE)).await?;
        let nodes =
            self.book.control_planes().filter(|(node, _)| !self.consent.fenced.contains(*node));
        for (node, observation) in
            join_all(nodes.map(async |(node, _)| (node, self.fleet.look(node).await))).await
        {
            let Some(live) = observation.live() else { continue };
            addresses.retain(|address| !live.addresses.contains(address));
            live.etcd
                .members
                .as_ref()
                .map_or(Ok(()), |found| same_cluster(&members, found, node))?;
        }
        let planned =
            BTreeSet::from_iter(self.book.control_planes().flat_map(|(_, own)| own.addresses()));
        let ask = async |address: &IpAddr| {
            let found = survivor.forwarding_to(*address).etcd_members(DEADLINE).await;
            found.map_or(Ok(()), |found| same_cluster(&members, &found, address))
        };
        join_all(addresses.difference(&planned).map(ask))
            .await
            .into_iter()
            .collect::<Result<(), _>>()?;
        Ok(members)
    }
}

async fn endpoints(
    client: &Client,
    is_wanted: impl Fn(&str) -> bool,
) -> Result<BTreeSet<IpAddr>, Failure> {
    let lists = client.list(kind::ENDPOINTS).await?.into_iter().filter(|list| is_wanted(&list.id));
    Ok(lists.flat_map(|list| list.spec.addresses).filter_map(|ip| talos::address(&ip)).collect())
}

/// Sharing a member is not enough: a node that is bootstrapped again can get its old ID.
fn same_cluster(
    ours: &[Member],
    found: &[Member],
    place: impl std::fmt::Display,
) -> Result<(), Failure> {
    let ids = |members: &[Member]| BTreeSet::from_iter(members.iter().map(|member| member.id));
    if ids(ours) == ids(found) {
        return Ok(());
    }
    let error = anyhow!("{place}: another etcd cluster answers there, so nothing was sent");
    // If the two only differ because a member came or went between the calls, a new look settles it.
    let failure = if ids(ours).is_disjoint(&ids(found)) {
        Failure::fatal(error)
    } else {
        Failure::transient(error)
    };
    Err(failure.advising(advice!(
        "Run `reip rescue`, which first shows what each node holds. Or stop the cluster that is not the real one, and \
         run `reip resume`."
    )))
}
