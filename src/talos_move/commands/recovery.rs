//! What `rollback`, `restore` and `rescue` share: looking at a cluster in any state, and taking
//! over a state file that may or may not exist.

use std::path::Path;

use anyhow::anyhow;

use super::{Context, Ending, rollback};
use crate::clients::talos::Target;
use crate::engine::Consent;
use crate::mapping::Mapping;
use crate::model::text::list;
use crate::model::{Cluster, Digest, NodeName, Stop, advice};
use crate::state::{self, MappingRecord, State, Store, StoreError};
use crate::talos_move::inspect::{Copies, Download, DownloadError, Inspection};
use crate::talos_move::inventory::Inventory;
use crate::talos_move::plan::recovery::Destination;
use crate::talos_move::plan::{Finding, Plan, Work};
use crate::talos_move::runbook::{ConfigStage, Runbook};

pub fn open_if_present(path: &Path) -> Result<Option<Store<Runbook>>, Stop> {
    match Store::open(path) {
        Err(StoreError::Absent(_)) => Ok(None),
        opened => opened.map(Some).map_err(Stop::refused),
    }
}

impl Context<'_> {
    /// Also looks wherever the runs of a state file have had their machines, old addresses first.
    pub(super) async fn inspect_for_recovery(
        &self,
        state: Option<&State<Runbook>>,
        mapping: Option<&Mapping>,
    ) -> Result<Inspection, Stop> {
        let mut seeds = self.seeds.clone();
        if let Some(state) = state {
            let machines = || state.runs().flat_map(|run| run.plan.machines.values());
            let known = machines()
                .map(|machine| machine.from)
                .chain(machines().flat_map(|machine| machine.addresses()));
            seeds.endpoints = known
                .map(Target::from)
                .chain(seeds.nodes.drain(..))
                .chain(seeds.endpoints)
                .collect();
        }
        let inspection = self.inspect(&seeds, mapping).await.map_err(|stop| {
            let unfinished = state.map(|state| &state.run).filter(|run| !run.is_finished());
            match unfinished.and_then(|run| run.plan.how_to_reach()) {
                Some(how) => stop.advising(advice!("Check that the machines are on. {how}")),
                None => stop,
            }
        })?;
        state.map_or(Ok(()), |state| {
            self.same_cluster(&state.cluster, &inspection.inventory.cluster)
        })?;
        Ok(inspection)
    }

    pub(super) async fn copies(&self, inspection: &Inspection) -> Result<Copies, Stop> {
        let holders = inspection.inventory.control_planes().filter(|node| node.live.etcd.has_data);
        self.console
            .say(&format!("Copying etcd's data from {}", list(holders.map(|node| &node.name))));
        Ok(Copies::take(inspection, state::scratch(self.state_file).map_err(Stop::refused)?).await)
    }

    /// For a new run. A node stays fenced for as long as it is silent. Permission to wipe was given for
    /// one run only.
    pub(super) fn consent_after(
        &self,
        state: Option<&State<Runbook>>,
        inventory: &Inventory,
    ) -> Consent {
        let earlier = state.iter().flat_map(|state| &state.consent.fenced);
        let silent =
            earlier.filter(|fenced| inventory.nodes.iter().all(|node| node.name != **fenced));
        let mut consent = self.consent.clone();
        consent.fenced.extend(silent.cloned());
        consent
    }

    pub(super) async fn take_over(
        &self,
        takeover: Takeover,
        store: Option<&Store<Runbook>>,
        inventory: &Inventory,
    ) -> Result<Ending, Stop> {
        let state = store.map_or_else(
            || takeover.blank_state(&inventory.cluster),
            |store| store.state().clone(),
        );
        let claim = self.claim(&state, &takeover.work.runbook, inventory.mark.as_ref()).await?;
        let store = match store {
            Some(store) => store,
            None => &Store::create(self.state_file, state, []).map_err(Stop::refused)?,
        };
        takeover.record(store, claim.turn()).map_err(Stop::refused)?;
        self.execute(store, claim).await
    }
}

/// One end of a run, with what others have changed since, and what stands in the way of that.
pub fn destination<'a>(
    store: &Store<Runbook>,
    (state, book): (&'a State<Runbook>, &'a Runbook),
    end: ConfigStage,
    inventory: &Inventory,
) -> Result<(Destination<'a>, Vec<Finding>), Stop> {
    let digests = book
        .machines
        .iter()
        .filter_map(|(node, machine)| Some((node, *machine.configs.get(&end)?)));
    let configs = digests.map(|(node, digest)| Ok((node.clone(), store.config(node, digest)?)));
    let configs = configs.collect::<Result<_, StoreError>>().map_err(Stop::refused)?;
    let history = state.runs().map(|run| &run.plan).collect();
    let mut destination = Destination { book, end, configs, history };
    let conflicts =
        destination.keep_changes(inventory, |node, digest| store.config(node, digest).ok());
    Ok((destination, conflicts))
}

/// An unfinished run is taken to its end, unless the machines are still to be carried there.
pub fn end_of_unfinished<'a>(
    stored: Option<(&Store<Runbook>, &'a State<Runbook>)>,
    inventory: &Inventory,
) -> Result<(Option<Destination<'a>>, Vec<Finding>), Stop> {
    let Some((store, state)) = stored.filter(|(_, state)| !state.run.is_finished()) else {
        return Ok((None, Vec::new()));
    };
    let end =
        if rollback::awaits_carry(&state.run) { ConfigStage::Original } else { ConfigStage::Final };
    let (destination, conflicts) = destination(store, (state, &state.run.plan), end, inventory)?;
    Ok((Some(destination), conflicts))
}

pub fn unsaved(copies: &Copies, is_vital: bool) -> impl Iterator<Item = Finding> {
    let finding = move |(node, error): &(NodeName, DownloadError)| Finding::Unsaved {
        node: node.clone(),
        error: error.to_string(),
        is_vital,
    };
    copies.failed.iter().map(finding)
}

/// The work of a plan that nothing blocks. A missing fence is the operator's turn, not a refusal.
pub fn approved(plan: &Plan<'_>) -> Result<Work, Stop> {
    if plan.findings.iter().any(|finding| matches!(finding, Finding::Unfenced { .. })) {
        let cause = anyhow!(
            "every node that does not answer must be named with --fenced; nothing was changed"
        );
        return Err(Stop::waiting(cause));
    }
    Stop::if_blocked(plan.blockers())?;
    plan.work.clone().ok_or_else(|| Stop::refused(anyhow!("there is nothing to do")))
}

/// A run that takes the place of whatever the state file holds.
#[derive(Debug)]
pub struct Takeover {
    pub work: Work,
    pub consent: Consent,
    /// Copies of etcd's data. The last is the history that the cluster will have.
    pub data: Vec<(Option<NodeName>, Download)>,
    /// Of a new destination.
    pub mapping: Option<MappingRecord>,
}

impl Takeover {
    pub fn new(work: Work, consent: Consent) -> Self {
        Self { work, consent, data: Vec::new(), mapping: None }
    }

    fn blank_state(&self, cluster: &Cluster) -> State<Runbook> {
        let mapping = MappingRecord { sha256: Digest::of(""), pairs: Vec::new() };
        let idle = Runbook { phases: Vec::new(), ..self.work.runbook.clone() };
        State::new(cluster.clone(), mapping, Consent::default(), idle)
    }

    /// Its configs and data are on disk before the state names it.
    fn record(self, store: &Store<Runbook>, turn: u64) -> Result<(), StoreError> {
        store.keep_configs(self.work.configs())?;
        let keep = |(node, copy): (_, Download)| {
            store.keep_snapshot(copy.file, &copy.snapshot, node, copy.taken)
        };
        let backups = self.data.into_iter().map(keep).collect::<Result<Vec<_>, _>>()?;
        store.update(|state| {
            if !backups.is_empty() {
                state.backups.extend(backups);
                state.backups.iter_mut().rev().skip(1).for_each(|backup| backup.superseded = true);
            }
            (state.consent, state.turn) = (self.consent, Some(turn));
            self.mapping.into_iter().for_each(|mapping| state.mapping = mapping);
            state.take_over(self.work.runbook);
        })
    }
}
