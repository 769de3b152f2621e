//! Repairing a cluster whose network has changed already.

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;

use anyhow::anyhow;

use super::apply::search_kubernetes;
use super::recovery::{self, Takeover};
use super::{Context, Wanted, losses};
use crate::engine::Run;
use crate::mapping::Mapping;
use crate::model::check::Severity;
use crate::model::{Advice, NodeName, Outcome, RESCUE, RESUME, ROLLBACK, Stop, advice};
use crate::state::{State, Store};
use crate::talos_move::inspect::{Copies, answering};
use crate::talos_move::inventory::Inventory;
use crate::talos_move::plan::recovery::{Rescue, rescue, restore_names};
use crate::talos_move::plan::{Finding, Plan};
use crate::talos_move::runbook::{Purpose, Runbook};

#[derive(Clone, Copy, Debug)]
pub struct RescueOptions<'a> {
    pub wanted: Option<&'a Wanted>,
    /// The name of the mapping's file and the flags that led to the nodes, for the next command.
    pub file: Option<&'a str>,
    pub connection: &'a [String],
    pub data_from: Option<&'a NodeName>,
    pub rebuild: bool,
    pub dry_run: bool,
}

impl Context<'_> {
    pub async fn rescue(
        &self,
        store: Option<&Store<Runbook>>,
        options: RescueOptions<'_>,
    ) -> Outcome {
        let RescueOptions { wanted, data_from, rebuild, dry_run, .. } = options;
        let (state, mapping) =
            (store.map(|store| store.state().clone()), wanted.map(|own| &own.mapping));
        let mut inspection = self.inspect_for_recovery(state.as_ref(), mapping).await?;
        state
            .iter()
            .try_for_each(|state| self.up_to_date(state, inspection.inventory.mark.as_ref()))?;
        let mut copies = self.copies(&inspection).await?;

        let inventory = &mut inspection.inventory;
        let mut summaries = copies.summaries();
        let renamed = restore_names(inventory, &mut summaries, mapping, data_from);
        let restored = |node: &NodeName| renamed.get(node).unwrap_or(node).clone();
        copies.rename(restored);
        let listed =
            summaries.values().flat_map(|copy| &copy.members).flat_map(|own| own.peers.clone());
        let endpoints =
            inventory.nodes.iter().filter_map(|node| node.config.settings().endpoint_address());
        let vacated =
            listed.chain(endpoints).filter(|address| inventory.holder(*address).is_none());
        inventory.occupied = answering(&self.computer, vacated.collect()).await;

        // Objects follow nodes that have moved. A swap would swap them back with every rescue.
        let nodes = &inspection.inventory.nodes;
        let is_done = |mapping: &&Mapping| {
            let mut held = nodes.iter().flat_map(|node| &node.addresses);
            held.all(|own| mapping.interface(own.net).is_none())
                && mapping.pairs().iter().all(|pair| mapping.value(pair.target()).is_none())
        };
        if let Some(mapping) = mapping.filter(is_done) {
            search_kubernetes(&mut inspection, mapping).await;
        }

        let inventory = &inspection.inventory;
        let consent = &self.consent;
        let (unfinished, conflicts) =
            recovery::end_of_unfinished(store.zip(state.as_ref()), inventory)?;
        let (known, data_from) =
            (self.known_nodes(inventory, &copies, state.as_ref()), data_from.map(restored));
        let named = Vec::from_iter(self.named().filter_map(|node| node.host.address()));
        let no_patches = BTreeMap::new();
        let mut plan = rescue(Rescue {
            inventory,
            copies: &summaries,
            mapping,
            patches: wanted.map_or(&no_patches, |wanted| &wanted.patches),
            known: &known,
            named: &named,
            consent,
            rebuild,
            data_from: data_from.as_ref(),
            unfinished: unfinished.as_ref(),
        });
        if plan.purpose == Purpose::Restore {
            plan.add(conflicts);
        }
        let is_chosen = data_from.is_some();
        let losses =
            losses::of_a_rescue(&mut plan, (inventory, &copies), store, consent, is_chosen);
        self.console.show(&inventory.cluster, &plan)?;
        let next = |stop: Stop| stop.advising(self.next(&plan, &options));
        let open = plan.findings.iter().find(|finding| finding.is_left_open());
        let left_open = || open.map(|finding| next(Stop::waiting(anyhow!("{finding}."))));
        if plan.work.is_none() && plan.blockers() == 0 {
            let unfinished =
                state.as_ref().map(|state| &state.run).filter(|run| !run.is_finished());
            if let Some(stop) = left_open().or_else(|| unfinished.and_then(still_moving)) {
                return Err(stop);
            }
            let exit =
                self.console.nothing_to_do("etcd is healthy, and lists every member where it is");
            let Some(run) = unfinished.filter(|_| !dry_run) else { return exit };
            let takeover = Takeover::idle(Purpose::Rescue, &run.plan, consent.clone());
            return Ok(self.take_over(takeover, store, inventory).await?.exit);
        }
        if dry_run {
            return Stop::if_blocked(plan.blockers()).map(|()| ExitCode::SUCCESS).map_err(next);
        }
        let work = recovery::approved(&plan, RESCUE, consent).map_err(next)?;
        self.confirm(&format!("Rescue cluster {}?", inventory.cluster.name), &inspection).await?;

        let (mut data, _folder) = copies.into_downloads();
        data.sort_by_key(|(node, _)| Some(node) == plan.data_from.as_ref());
        let data = data.into_iter().map(|(node, copy)| (Some(node), copy)).collect();
        let takeover = Takeover {
            data,
            is_chosen,
            losses,
            left_open: open.map(Finding::to_string),
            ..Takeover::new(work, consent.clone())
        };
        let exit = self.take_over(takeover, store, inventory).await?.exit;
        left_open().filter(|_| exit == ExitCode::SUCCESS).map_or(Ok(exit), Err)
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

    /// What to do about the first thing that stands in the way, as a command that works as it stands.
    fn next(&self, plan: &Plan<'_>, options: &RescueOptions<'_>) -> Advice {
        let absent = Vec::from_iter(plan.unfenced());
        let matters = |own: &&Finding| own.severity() == Severity::Blocker || own.is_left_open();
        let mut next = match (absent.is_empty(), self.unsearched()) {
            (true, _) => plan.findings.iter().find(matters).map(Finding::fix).unwrap_or_default(),
            (false, Some(subnets)) => advice!(
                "If they have new addresses, search for them with {}. If they are lost, switch them off and run {}.",
                RESCUE.with("-n").with(&subnets),
                RESCUE.fencing(absent.iter().copied())
            ),
            (false, None) => advice!(
                "Bring them back and run {}. If they are lost, switch them off and run {}.",
                RESCUE,
                RESCUE.fencing(absent.iter().copied())
            ),
        };
        if options.file.is_some() {
            next.text = next.text.replace("`reip rescue MAPPING", "`reip rescue");
        }
        let file = options.file.map(String::from);
        // A choice of data is made again each time, where the advice is about that choice.
        let chosen = options.data_from.filter(|_| !next.text.contains("--data-from"));
        let chosen = chosen.into_iter().flat_map(|node| ["--data-from".into(), node.to_string()]);
        let rebuild =
            (options.rebuild && !next.text.contains("--rebuild")).then(|| "--rebuild".into());
        let is_off = |node: &&NodeName| {
            !plan.findings.contains(&Finding::FencedButUp { node: (*node).clone() })
        };
        let fenced = self.consent.fenced.iter().filter(is_off);
        let fenced = fenced.flat_map(|node| ["--fenced".into(), node.to_string()]);
        let given = file.into_iter().chain(options.connection.iter().cloned());
        next.rescuing_with(&Vec::from_iter(given.chain(chosen).chain(rebuild).chain(fenced)))
    }
}

/// A healthy etcd does not mean that a move is done.
fn still_moving(run: &Run<Runbook>) -> Option<Stop> {
    let cause = anyhow!("etcd is healthy, but the {} is not finished.", run.plan.purpose);
    let next = advice!("Finish it with {}, or go back with {}.", RESUME, ROLLBACK);
    matches!(run.plan.purpose, Purpose::Move | Purpose::Rollback)
        .then(|| Stop::waiting(cause).advising(next))
}
