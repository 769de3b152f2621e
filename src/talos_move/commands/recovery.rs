//! What `rollback`, `restore` and `rescue` share: looking at a cluster in any state, and taking
//! over a state file that may or may not exist.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::anyhow;
use jiff::Timestamp;

use super::{Context, Ending, rollback};
use crate::clients::talos::Target;
use crate::mapping::Mapping;
use crate::model::{Cluster, Command, Consent, Digest, Loss, NodeName, Stop, advice};
use crate::state::snapshot::Snapshot;
use crate::state::{Backup, MappingRecord, State, Store, StoreError};
use crate::talos_move::inspect::{Download, Inspection, holds};
use crate::talos_move::inventory::Inventory;
use crate::talos_move::plan::recovery::Destination;
use crate::talos_move::plan::{Finding, Plan, Work};
use crate::talos_move::runbook::{ConfigStage, Purpose, Runbook};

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
        takeover.record(store, claim.turn(), self.computer.now()).map_err(Stop::refused)?;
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

/// The work of a plan that nothing blocks. A missing fence is the operator's turn, not a refusal.
/// `again` is the command that has made the plan.
pub fn approved(plan: &Plan<'_>, again: Command, consent: &Consent) -> Result<Work, Stop> {
    if plan.unfenced().next().is_some() {
        let cause = anyhow!(
            "every node that does not answer must be named with --fenced; nothing was changed"
        );
        let again = again.fencing(&consent.fenced);
        return Err(Stop::waiting(cause).advising(advice!(
            "Bring them back and run {}. If they are lost, switch them off and run {}.",
            again.clone(),
            again.clone().fencing(plan.unfenced())
        )));
    }
    let blocker = plan.findings.first().map(Finding::fix).unwrap_or_default();
    Stop::if_blocked(plan.blockers()).map_err(|stop| stop.advising(blocker))?;
    plan.work.clone().ok_or_else(|| Stop::refused(anyhow!("there is nothing to do")))
}

/// A run that takes the place of whatever the state file holds.
#[derive(Debug)]
pub struct Takeover {
    pub work: Work,
    pub consent: Consent,
    /// What the plan has shown to be lost.
    pub losses: Vec<Loss>,
    /// Copies of etcd's data. The last is the history that the cluster will have.
    pub data: Vec<(Option<NodeName>, Download)>,
    /// The operator has chosen that history over any other.
    pub is_chosen: bool,
    pub left_open: Option<String>,
    /// Of a new destination.
    pub mapping: Option<MappingRecord>,
}

impl Takeover {
    pub fn new(work: Work, consent: Consent) -> Self {
        Self {
            work,
            consent,
            losses: Vec::new(),
            data: Vec::new(),
            is_chosen: false,
            left_open: None,
            mapping: None,
        }
    }

    /// Ends an unfinished run that has nothing left to do, so that it is not resumed, nor stays
    /// marked on the cluster.
    pub fn idle(purpose: Purpose, book: &Runbook, consent: Consent) -> Self {
        let runbook = Runbook { purpose, phases: Vec::new(), ..book.clone() };
        Self::new(Work { runbook, configs: BTreeMap::new(), notes: Vec::new() }, consent)
    }

    fn blank_state(&self, cluster: &Cluster) -> State<Runbook> {
        let mapping = MappingRecord { sha256: Digest::of(""), pairs: Vec::new() };
        let idle = Runbook { phases: Vec::new(), ..self.work.runbook.clone() };
        State::new(cluster.clone(), mapping, Consent::default(), idle)
    }

    /// Its configs and data are on disk before the state names it.
    fn record(self, store: &Store<Runbook>, turn: u64, now: Timestamp) -> Result<(), StoreError> {
        store.keep_configs(self.work.configs())?;
        // Verification compares with every copy that the operator has not given up.
        let kept = self.data.last().map(|(_, copy)| &copy.snapshot);
        let is_held = |copy: &Snapshot| kept.is_some_and(|kept| holds(kept, copy));
        let earlier = store.baselines().filter(|(_, copy)| is_held(copy));
        let earlier = Vec::from_iter(earlier.map(|(path, _)| path));
        let given_up = self.data.iter().map(|(_, copy)| self.is_chosen && !is_held(&copy.snapshot));
        let given_up = Vec::from_iter(given_up);
        let keep = |((node, copy), superseded): ((_, Download), _)| {
            let backup = store.keep_snapshot(copy.file, &copy.snapshot, node, copy.taken, now)?;
            Ok(Backup { superseded, ..backup })
        };
        let backups = self.data.into_iter().zip(given_up).map(keep);
        let (backups, folder) = (backups.collect::<Result<Vec<_>, _>>()?, store.folder());
        store.update(|state| {
            for backup in state.backups.iter_mut().filter(|_| !backups.is_empty()) {
                backup.superseded = !earlier.contains(&folder.join(&backup.file));
            }
            state.backups.extend(backups);
            state.set_aside.iter_mut().for_each(|old| old.is_held &= !self.is_chosen);
            (state.consent, state.turn) =
                (Consent { losses: self.losses, is_fresh: true, ..self.consent }, Some(turn));
            self.mapping.into_iter().for_each(|mapping| state.mapping = mapping);
            state.left_open = self.left_open;
            state.take_over(self.work.runbook);
        })
    }
}
