//! Gathering all that the planner needs, in the same way for every command.

use std::collections::BTreeSet;

use anyhow::anyhow;

use super::observe::{former_addresses, is_half_moved, routed, search_kubernetes};
use super::snapshot::Source;
use super::{Context, Input, Wanted, end, endpoint, rescue};
use crate::mapping::Mapping;
use crate::model::{Consent, Invocation, Stop, list, refuse};
use crate::state::{self, Store};
use crate::talos_move::inspect::Copies;
use crate::talos_move::inventory::Inventory;
use crate::talos_move::plan::{self, Options, Order, Recovery};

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
        if let Some((store, verb)) = self.store.get().zip(input.order().verb()) {
            self.up_to_date(&store.state(), mark, (verb, input.options.take_over))
                .map_err(|stop| input.invocation.complete_stop(stop))?;
        }
        Ok(input)
    }

    pub(super) async fn gather_within(
        &self,
        order: Order,
        given: Wanted,
        options: Options,
        mut consent: Consent,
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
        if !is_apply && inventory.control_planes().next().is_none() {
            let workers = list(inventory.nodes.iter().map(|node| &node.name));
            let cause = anyhow!("only workers answer ({workers}), so nothing was changed");
            return Err(Stop::refused(cause).advising(self.where_to_look()));
        }
        // A fence from the state file ends when the machine is seen again.
        let seen = inventory.nodes.iter().filter(|node| !self.consent.fenced.contains(&node.name));
        seen.for_each(|node| consent.lift_fence(&node.name));
        inventory.free_bytes = state::free_bytes(self.state_file);
        wanted.mapping = wanted.mapping.for_cluster(&inventory.own());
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
            own.end = end::of(&own, &wanted, store, &inspection.inventory, &mut options)?;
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
        if is_apply {
            endpoint::note_whether_it_answers(&self.computer, &mut inspection).await;
        }
        if searches_kubernetes(recovery.as_ref(), &for_objects, &inspection.inventory) {
            search_kubernetes(&mut inspection, &for_objects).await;
        }
        given.saved.iter().for_each(|saved| saved.keep_order(&mut inspection.inventory));
        let baselines = store.into_iter().flat_map(Store::baselines).collect();
        Ok(Input {
            computer: self.computer.clone(),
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
            Order::Resume => ("resume", [None, None]),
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
            takes_over: options.take_over && *order != Order::Apply,
            mapping: wanted.file.clone().filter(|_| wanted.saved.is_none()),
            ..self.again(consent)
        }
    }
}

fn searches_kubernetes(
    recovery: Option<&Recovery>,
    mapping: &Mapping,
    inventory: &Inventory,
) -> bool {
    match recovery.map(|own| (&own.order, &own.end)) {
        // Nodes and Services will be recreated, and may have come to own more since.
        Some((Order::Rollback, Some(end))) => end.book.moves_ranges(),
        _ if mapping.in_pools().pairs().is_empty() && mapping.nameservers().is_none() => false,
        // Objects follow nodes that have moved. A swap would swap them back with every rescue.
        Some((Order::Rescue { .. }, _)) => {
            let mut held = inventory.nodes.iter().flat_map(|node| &node.addresses);
            held.all(|own| mapping.interface(own.net).is_none())
                && mapping.pairs().iter().all(|pair| mapping.value(pair.target()).is_none())
        }
        _ => true,
    }
}
