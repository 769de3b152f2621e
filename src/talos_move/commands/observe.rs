//! Looking at a cluster in any state. Nothing here changes it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use futures::future::join_all;

use super::{Context, end};
use crate::clients::talos::{Target, kind};
use crate::kubernetes::facts::NoKubernetes;
use crate::kubernetes::scan;
use crate::mapping::Mapping;
use crate::model::{Mark, NodeName, Stop, advice};
use crate::state::State;
use crate::talos_move::inspect::{Copies, Inspection, answering, connect_to_kubernetes};
use crate::talos_move::inventory::{Inventory, Node};
use crate::talos_move::plan::{Order, Recovery, restore_names};
use crate::talos_move::runbook::Runbook;

impl Context<'_> {
    /// Also looks wherever the runs of a state file have had their machines, old addresses first, and
    /// where a pair of subnets takes the addresses of the talosconfig.
    pub(super) async fn observe(
        &self,
        state: Option<&State<Runbook>>,
        mapping: &Mapping,
    ) -> Result<Inspection, Stop> {
        let mut seeds = self.seeds.clone();
        if let Some(state) = state {
            let machines = || state.runs().flat_map(|run| run.plan.machines.values());
            let known =
                machines().map(|own| own.from).chain(machines().flat_map(|own| own.addresses()));
            let known = known.map(Target::from).chain(seeds.nodes.drain(..));
            seeds.endpoints = known.chain(seeds.endpoints).collect();
        }
        let named = seeds.nodes.iter().chain(&seeds.endpoints).filter_map(|own| own.host.address());
        let moved = Vec::from_iter(named.filter_map(|own| mapping.address(own)).map(|own| own.to));
        let moved =
            moved.into_iter().filter(|new| mapping.address_pairs().all(|(_, own)| own != *new));
        seeds
            .endpoints
            .extend(answering(&self.computer, moved.collect()).await.into_iter().map(Target::from));
        let mut inspection = self.inspect(&seeds, Some(mapping)).await.map_err(|stop| {
            let unfinished = state.map(|state| &state.run).filter(|run| !run.is_finished());
            match unfinished.and_then(|run| run.plan.how_to_reach()) {
                Some(how) => stop.advising(advice!("Check that the machines are on. {how}")),
                None => stop,
            }
        })?;
        // The mark of a run knows where its control planes were going.
        let marked = inspection.inventory.mark.iter().flat_map(|mark| &mark.control_planes);
        let unseen = marked
            .filter(|(name, _)| inspection.inventory.nodes.iter().all(|node| node.name != **name));
        let found =
            answering(&self.computer, unseen.flat_map(|(_, own)| own).copied().collect()).await;
        if found.iter().any(|own| !seeds.endpoints.contains(&(*own).into())) {
            seeds.endpoints.extend(found.into_iter().map(Target::from));
            inspection = self.inspect(&seeds, Some(mapping)).await?;
        }
        state.map_or(Ok(()), |state| {
            self.same_cluster(&state.cluster, &inspection.inventory.cluster)
        })?;
        Ok(inspection)
    }

    /// A move needs no copies while all that have data serve together.
    pub(super) async fn read_the_data(
        &self,
        recovery: &mut Recovery,
        inspection: &mut Inspection,
        mapping: &mut Mapping,
    ) -> Result<Copies, Stop> {
        let inventory = &inspection.inventory;
        let is_in = |node: &Node| {
            node.live.etcd.members.as_deref().is_some_and(|own| Some(own) == inventory.members())
        };
        let is_plain = inventory.control_planes().filter(|node| node.live.etcd.has_data).all(is_in);
        if is_plain && !matches!(recovery.order, Order::Rescue { .. } | Order::Restore { .. }) {
            return Ok(Copies::default());
        }
        let mut copies = self.copies(inspection).await?;
        recovery.copies = copies.summaries();
        let is_midway = self.store.get().is_some_and(|own| end::unfinished(&own.state()).is_some());
        if matches!(recovery.order, Order::Rescue { .. })
            && !is_midway
            && !is_half_moved(&inspection.inventory)
        {
            self.propose(recovery, inspection, mapping).await;
        }
        if let Order::Rescue { data_from, .. } = &mut recovery.order {
            let renamed = restore_names(
                &mut inspection.inventory,
                &mut recovery.copies,
                mapping,
                data_from.as_ref(),
            );
            let restored = |node: &NodeName| renamed.get(node).unwrap_or(node).clone();
            *data_from = data_from.as_ref().map(restored);
            copies.rename(restored);
        }
        Ok(copies)
    }

    /// Finds out which of the addresses that a plan may use are another machine's.
    pub(super) async fn knock(
        &self,
        inventory: &mut Inventory,
        recovery: Option<&Recovery>,
        mapping: &Mapping,
        spare: Option<IpAddr>,
    ) {
        let (mut wanted, end) = (
            BTreeSet::from_iter(spare.into_iter().chain(mapping.vip())),
            recovery.and_then(|own| own.end.as_ref()),
        );
        if let Some(Recovery { order: Order::Rescue { .. }, copies, dead_endpoint, .. }) = recovery
        {
            wanted.extend(dead_endpoint);
            wanted
                .extend(copies.values().flat_map(|copy| &copy.members).flat_map(|own| &own.peers));
            wanted.extend(
                inventory.nodes.iter().filter_map(|node| node.config.settings().endpoint_address()),
            );
        }
        if let Some(end) = end {
            wanted.extend(
                end.book.machines.values().map(|own| mapping.after(end.addresses_of(own).1)),
            );
        }
        // An answer from a new gateway shows that this computer has a way to its network.
        let gateways = inventory.nodes.iter().flat_map(|node| {
            let leased = node.other_routes.iter().filter_map(|route| route.gateway);
            leased.chain(node.config.default_gateways())
        });
        wanted.extend(
            gateways
                .filter(|_| recovery.is_none())
                .filter_map(|own| Some(mapping.address(own)?.to)),
        );
        wanted.retain(|address| {
            inventory.nodes.iter().all(|node| !node.live.addresses.contains(address))
        });
        inventory.occupied.extend(answering(&self.computer, wanted).await);
        // A worker without a certificate refuses connections as any other machine would.
        let silent = end
            .into_iter()
            .flat_map(|end| end.absent(inventory))
            .flat_map(|(_, own)| own.addresses());
        let silent = BTreeSet::from_iter(silent);
        let vips = inventory.vips();
        inventory.occupied.retain(|address| !silent.contains(address) && !vips.contains(address));
    }

    /// An API server restarts after most changes to a config, which on a busy node takes a minute.
    /// It takes connections before it serves every path, so only a whole look shows that it is back.
    pub(super) async fn wait_for_kubernetes(
        &self,
        inspection: &mut Inspection,
        mapping: &Mapping,
    ) -> Result<(), Stop> {
        let silence = |Inspection { inventory, .. }: &Inspection| {
            let Err(NoKubernetes::Silent(error)) = &inventory.kubernetes else { return None };
            inventory.members().map(|_| error.to_string())
        };
        let Some(error) = silence(inspection) else { return Ok(()) };
        self.console.say(&format!("Waiting up to two minutes for Kubernetes ({error})."));
        let deadline = tokio::time::Instant::now() + Duration::from_secs(120);
        while silence(inspection).is_some() && tokio::time::Instant::now() < deadline {
            tokio::time::sleep(Duration::from_secs(2)).await;
            if connect_to_kubernetes(inspection).await.is_ok() {
                *inspection = self.observe(None, mapping).await?;
            }
        }
        Ok(())
    }

    /// By the operator, by Talos, by Kubernetes' own data, or by the run that did not finish.
    pub(super) fn known_nodes(
        &self,
        inventory: &Inventory,
        copies: &Copies,
        state: Option<&State<Runbook>>,
    ) -> BTreeSet<NodeName> {
        let newest =
            copies.downloads().map(|(_, copy)| copy).max_by_key(|copy| copy.snapshot.revision());
        let stored = newest
            .filter(|_| inventory.kubernetes.is_err())
            .and_then(|copy| copy.snapshot.kubernetes_nodes().ok());
        let stored = stored
            .into_iter()
            .flatten()
            .map(|name| name.split('.').next().unwrap_or_default().into());
        // A talosconfig's endpoints are control planes. Finding fewer than that is finding only a part.
        let vips = inventory.vips();
        let endpoints = self.seeds.endpoints.iter().filter_map(|own| own.host.address());
        let mut endpoints = BTreeSet::from_iter(endpoints.filter(|own| !vips.contains(own)));
        if endpoints.len() <= inventory.control_planes().count() {
            endpoints.clear();
        }
        let named = self.seeds.nodes.iter().filter_map(|node| node.host.address()).chain(endpoints);
        let named = named.map(|address| address.to_string().as_str().into());
        let missing =
            inventory.missing.iter().filter(|own| !own.is_member).map(|own| own.name.clone());
        let mut known = BTreeSet::from_iter(stored.chain(named).chain(missing));
        let unfinished = state.and_then(end::unfinished);
        for (name, machine) in unfinished.into_iter().flat_map(|run| &run.plan.machines) {
            known.retain(|own| {
                own.as_str().parse().map_or(true, |at| !machine.addresses().contains(&at))
            });
            known.insert(name.clone());
        }
        known
    }
}

/// Those that the cluster's mark or the state file knows of the machines that do not answer.
pub(super) fn former_addresses(
    inventory: &Inventory,
    state: Option<&State<Runbook>>,
) -> BTreeMap<NodeName, BTreeSet<IpAddr>> {
    let mut former =
        inventory.mark.as_ref().map(|mark| mark.control_planes.clone()).unwrap_or_default();
    for (node, machine) in
        state.into_iter().flat_map(State::runs).flat_map(|run| &run.plan.machines)
    {
        former.entry(node.clone()).or_default().extend(machine.addresses());
    }
    former.retain(|name, _| inventory.nodes.iter().all(|node| node.name != *name));
    former
}

pub(super) fn is_half_moved(inventory: &Inventory) -> bool {
    let mut endpoints = inventory.control_planes().map(|node| &node.config.settings().endpoint);
    let first = endpoints.next();
    endpoints.any(|own| Some(own) != first)
        || inventory.mark.as_ref().is_some_and(Mark::is_midway)
        || inventory.nodes.iter().any(|node| node.has_overlay() || node.has_temporary_setting())
}

/// The nodes that a control plane reaches, although they are on none of its links.
pub(super) async fn routed(Inspection { inventory, sessions }: &Inspection) -> BTreeSet<NodeName> {
    let pairs = inventory
        .control_planes()
        .flat_map(|from| inventory.nodes.iter().map(move |to| (from, to)));
    let far =
        pairs.filter(|(from, to)| from.addresses.iter().all(|own| !own.net.contains(&to.address)));
    let reach = async |(from, to): (&Node, &Node)| {
        let client = sessions.get(&from.id)?.client.forwarding_to(to.address);
        client.require(kind::IDENTITY, "local").await.ok().map(|_| to.name.clone())
    };
    join_all(far.map(reach)).await.into_iter().flatten().collect()
}

pub(super) async fn search_kubernetes(inspection: &mut Inspection, mapping: &Mapping) {
    if inspection.inventory.kubernetes.is_err() {
        return;
    }
    let resolvers = with_replaced_resolvers(mapping, &inspection.inventory);
    match (connect_to_kubernetes(inspection).await, &mut inspection.inventory.kubernetes) {
        (Ok(client), Ok(found)) => {
            found.leftovers = scan::leftovers(&client, mapping, &resolvers).await
        }
        (Err(error), found) => *found = Err(error.into()),
        (Ok(_), Err(_)) => {}
    }
}

/// With a pair for each DNS server that `nameservers` takes from the nodes.
fn with_replaced_resolvers(mapping: &Mapping, inventory: &Inventory) -> Mapping {
    let new = mapping.nameservers().unwrap_or_default();
    let lists = inventory.nodes.iter().flat_map(|node| node.resolvers.value.iter().enumerate());
    let pairs = lists.filter(|(_, old)| !new.contains(old)).filter_map(|(place, old)| {
        let heir = new.get(place).into_iter().chain(new).find(|new| new.is_ipv4() == old.is_ipv4());
        Some((*old, *heir?))
    });
    mapping.with_addresses(BTreeMap::from_iter(pairs))
}
