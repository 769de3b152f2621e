//! Looking at a cluster in any state, for any command. Nothing here changes it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use futures::future::join_all;

use super::snapshot::Source;
use super::{Context, Input, Wanted, end, rescue};
use crate::clients::talos::{Target, kind};
use crate::kubernetes::facts::NoKubernetes;
use crate::kubernetes::scan;
use crate::mapping::Mapping;
use crate::model::{Consent, Invocation, Mark, NodeName, Stop, advice, refuse};
use crate::state::{self, State, Store};
use crate::talos_move::inspect::{Copies, Inspection, answering, connect_to_kubernetes};
use crate::talos_move::inventory::{Inventory, Node};
use crate::talos_move::plan::{self, Options, Order, Recovery, restore_names};
use crate::talos_move::runbook::Runbook;

impl Context<'_> {
    /// `apply` of a saved plan stands for the command that has saved it.
    pub async fn gather(
        &self,
        order: Order,
        wanted: Wanted,
        options: Options,
    ) -> Result<Input, Stop> {
        let saved = wanted.saved.as_ref().filter(|_| order == Order::Apply);
        let order = saved.map_or(order, |saved| saved.order().clone());
        let input = self.gather_within(order, wanted, options, self.consent.clone()).await?;
        let mark = input.inspection.inventory.mark.as_ref();
        self.store.get().map_or(Ok(()), |store| self.up_to_date(&store.state(), mark))?;
        Ok(input)
    }

    pub(super) async fn gather_within(
        &self,
        order: Order,
        given: Wanted,
        options: Options,
        consent: Consent,
    ) -> Result<Input, Stop> {
        let (mut options, mut wanted) = (given.options(options)?, given.clone());
        let is_apply = order == Order::Apply;
        if let Some(node) = consent.fenced.first().filter(|_| is_apply && !options.take_over) {
            refuse!("--fenced {node}: a move begins only with every node present");
        }
        let previous =
            is_apply.then(|| end::finished_state(self.state_file, &given.record())).transpose()?;
        let store = if is_apply { None } else { self.open_state()? };
        let state = store.map(|store| store.state().clone());
        end::check(&order, self.state_file, state.as_ref())?;
        let mut source = Source::of(&order, self.state_file, store)?;

        let mut inspection = self.observe(state.as_ref(), &wanted.mapping).await?;
        if is_apply && !options.without_kubernetes {
            self.wait_for_kubernetes(&mut inspection, &wanted.mapping).await?;
        }
        let inventory = &mut inspection.inventory;
        inventory.free_bytes = state::free_bytes(self.state_file);
        let mut for_objects = plan::rest_of(&wanted.mapping, inventory);
        if let Some(previous) = previous.flatten() {
            self.same_cluster(&previous.cluster, &inventory.cluster)?;
            // A swap would swap back, and a patch append again.
            if previous.mapping == given.record() && end::has_arrived(&previous, inventory) {
                wanted = Wanted::default();
                if previous.run.plan.kubernetes.is_some() {
                    for_objects = Mapping::default();
                }
            }
        }

        let invocation = self.invocation(&order, &given, &consent, options);
        let (mut recovery, mut copies) = (None, Copies::default());
        if !is_apply || options.take_over {
            let mut own = Recovery { order, consent: consent.clone(), ..Recovery::default() };
            copies = self.read_the_data(&mut own, &mut inspection, &mut wanted.mapping).await?;
            if !own.proposed.is_empty() {
                for_objects = plan::rest_of(&wanted.mapping, &inspection.inventory);
            }
            own.dead_endpoint = rescue::dead_endpoint(&inspection.inventory, state.as_ref());
            own.end = end::of(&own.order, &wanted, store, &inspection.inventory, &mut options)?;
            own.known = self.known_nodes(&inspection.inventory, &copies, state.as_ref());
            own.named = self.named().filter_map(|node| node.host.address()).collect();
            own.is_half_moved = own.end.is_none() && is_half_moved(&inspection.inventory);
            own.former = former_addresses(&inspection.inventory, state.as_ref());
            let fenced = consent.fenced.iter().filter_map(|node| own.former.get(node)).flatten();
            let fenced = BTreeSet::from_iter(fenced.map(|at| at.to_string().as_str().into()));
            own.known = &own.known - &fenced;
            if own.is_half_moved {
                own.routed = routed(&inspection).await;
            }
            if let Some(source) = &mut source {
                source.judge(
                    &mut own,
                    (&inspection.inventory, &copies),
                    state.as_ref(),
                    self.computer.now(),
                )?;
            }
            recovery = Some(own);
        }
        self.knock(&mut inspection.inventory, recovery.as_ref(), &wanted.mapping, options.spare)
            .await;
        if searches_kubernetes(recovery.as_ref(), &for_objects, &inspection.inventory) {
            search_kubernetes(&mut inspection, &for_objects).await;
        }
        given.saved.iter().for_each(|saved| saved.keep_order(&mut inspection.inventory));
        let baselines = store.into_iter().flat_map(Store::baselines).collect();
        Ok(Input {
            inspection,
            wanted,
            given,
            options,
            consent,
            recovery,
            copies,
            source,
            baselines,
            invocation,
        })
    }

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
    async fn read_the_data(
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
    async fn knock(
        &self,
        inventory: &mut Inventory,
        recovery: Option<&Recovery>,
        mapping: &Mapping,
        spare: Option<IpAddr>,
    ) {
        let (mut wanted, end) =
            (BTreeSet::from_iter(spare), recovery.and_then(|own| own.end.as_ref()));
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
        let links = inventory.nodes.iter().flat_map(|node| &node.config.settings().links);
        let vips = BTreeSet::from_iter(links.flat_map(|link| link.vips.iter().copied()));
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
    fn known_nodes(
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
        let links = inventory.nodes.iter().flat_map(|node| &node.config.settings().links);
        let vips = BTreeSet::from_iter(links.flat_map(|link| &link.vips));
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
        for (name, machine) in state
            .iter()
            .filter(|state| !state.run.is_finished())
            .flat_map(|state| &state.run.plan.machines)
        {
            known.retain(|own| {
                own.as_str().parse().map_or(true, |at| !machine.addresses().contains(&at))
            });
            known.insert(name.clone());
        }
        known
    }

    /// What this command is to be given again, where the advice names it.
    fn invocation(
        &self,
        order: &Order,
        wanted: &Wanted,
        consent: &Consent,
        options: Options,
    ) -> Invocation {
        let with = |flag: &str, value: &dyn ToString| vec![flag.into(), value.to_string()];
        let switch = |flag: &str, is_on: bool| is_on.then(|| vec![flag.into()]);
        let (verb, flags) = match order {
            Order::Apply => (
                "apply",
                [switch("--take-over", options.take_over), switch("--carry", options.carry)],
            ),
            Order::Resume => ("resume", [switch("--take-over", options.take_over), None]),
            Order::Rollback => ("rollback", [switch("--carry", options.carry), None]),
            Order::Restore { snapshot, from_another_cluster } => {
                let snapshot = snapshot.as_ref().map(|file| with("--snapshot", &file.display()));
                ("restore", [snapshot, switch("--from-another-cluster", *from_another_cluster)])
            }
            Order::Rescue { data_from, rebuild } => (
                "rescue",
                [
                    data_from.as_ref().map(|node| with("--data-from", node)),
                    switch("--rebuild", *rebuild),
                ],
            ),
        };
        let image = self.consent.image.as_ref().map(|image| with("--set-aside-image", image));
        Invocation {
            verb,
            flags: flags.into_iter().chain([image]).flatten().collect(),
            mapping: wanted.file.clone().filter(|_| wanted.saved.is_none()),
            ..self.again(consent)
        }
    }
}

/// Those that the cluster's mark or the state file knows of the machines that do not answer.
fn former_addresses(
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

fn is_half_moved(inventory: &Inventory) -> bool {
    let mut endpoints = inventory.control_planes().map(|node| &node.config.settings().endpoint);
    let first = endpoints.next();
    endpoints.any(|own| Some(own) != first)
        || inventory.mark.as_ref().is_some_and(Mark::is_midway)
        || inventory.nodes.iter().any(|node| node.has_overlay() || node.has_temporary_setting())
}

/// The nodes that a control plane reaches, although they are on none of its links.
async fn routed(Inspection { inventory, sessions }: &Inspection) -> BTreeSet<NodeName> {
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

fn searches_kubernetes(
    recovery: Option<&Recovery>,
    mapping: &Mapping,
    inventory: &Inventory,
) -> bool {
    match recovery.map(|own| (&own.order, &own.end)) {
        // Nodes and Services will be recreated, and may have come to own more since.
        Some((Order::Rollback, Some(end))) => end.book.moves_ranges(),
        _ if mapping.pairs().is_empty() => false,
        // Objects follow nodes that have moved. A swap would swap them back with every rescue.
        Some((Order::Rescue { .. }, _)) => {
            let mut held = inventory.nodes.iter().flat_map(|node| &node.addresses);
            held.all(|own| mapping.interface(own.net).is_none())
                && mapping.pairs().iter().all(|pair| mapping.value(pair.target()).is_none())
        }
        _ => true,
    }
}

async fn search_kubernetes(inspection: &mut Inspection, mapping: &Mapping) {
    if inspection.inventory.kubernetes.is_err() {
        return;
    }
    match (connect_to_kubernetes(inspection).await, &mut inspection.inventory.kubernetes) {
        (Ok(client), Ok(found)) => found.leftovers = scan::leftovers(&client, mapping).await,
        (Err(error), found) => *found = Err(error.into()),
        (Ok(_), Err(_)) => {}
    }
}
