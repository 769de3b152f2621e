//! What `rollback`, `restore` and `rescue` share: looking at a cluster in any state, and taking
//! over a state file that may or may not exist.

use std::path::Path;

use anyhow::anyhow;

use super::flags::{Common, Limits};
use super::session::Ending;
use super::{Status, Stop, guard, plan, rollback, session};
use crate::cluster::{Cluster, Digest, Inventory, NodeName};
use crate::job::Consent;
use crate::mapping::Mapping;
use crate::plan::recovery::Destination;
use crate::plan::{Finding, Plan, Work};
use crate::report::screen;
use crate::runbook::{Edition, Runbook};
use crate::state::{self, MappingRecord, State, Store, StoreError};
use crate::survey::{self, Copies, Download, DownloadError, Survey};
use crate::talos::{Talosconfig, Target};
use crate::text::list;

pub fn open_if_present(path: &Path) -> Result<Option<Store<Runbook>>, Stop> {
    match Store::open(path) {
        Err(StoreError::Absent(_)) => Ok(None),
        opened => opened.map(Some).map_err(Stop::refused),
    }
}

/// Also looks wherever the runs of a state file have had their machines, old addresses first.
pub async fn survey(
    common: &Common,
    talosconfig: &Talosconfig,
    state: Option<&State<Runbook>>,
    mapping: Option<&Mapping>,
) -> Result<Survey, Stop> {
    let mut seeds = common.seeds(talosconfig);
    if let Some(state) = state {
        let machines = || state.runs().flat_map(|run| run.plan.machines.values());
        let known = machines()
            .map(|machine| machine.from)
            .chain(machines().flat_map(|machine| machine.addresses()));
        seeds.endpoints =
            known.map(Target::from).chain(seeds.nodes.drain(..)).chain(seeds.endpoints).collect();
    }
    let survey =
        survey::survey(&talosconfig.credentials, &seeds, mapping).await.map_err(Stop::refused)?;
    state.map_or(Ok(()), |state| {
        session::same_cluster(&common.state, &state.cluster, &survey.inventory.cluster)
    })?;
    Ok(survey)
}

/// One end of a run, with what others have changed since, and what stands in the way of that.
pub fn destination<'a>(
    store: &Store<Runbook>,
    (state, book): (&'a State<Runbook>, &'a Runbook),
    end: Edition,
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
    let end = if rollback::awaits_carry(&state.run) { Edition::Original } else { Edition::Final };
    let (destination, conflicts) = destination(store, (state, &state.run.plan), end, inventory)?;
    Ok((Some(destination), conflicts))
}

pub async fn copies(survey: &Survey, state: &Path) -> Result<Copies, Stop> {
    let holders = survey.inventory.control_planes().filter(|node| node.live.etcd.has_data);
    screen::say(&format!("Copying etcd's data from {}", list(holders.map(|node| &node.name))));
    Ok(Copies::take(survey, state::scratch(state).map_err(Stop::refused)?).await)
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
        return Err(Stop { status: Status::Waiting, cause });
    }
    plan::refuse_blocked(plan)?;
    plan.work.clone().ok_or_else(|| Stop::refused(anyhow!("there is nothing to do")))
}

/// A run that takes the place of whatever the state file holds.
#[derive(Debug)]
pub struct Takeover {
    pub work: Work,
    pub consent: Consent,
    /// Copies of etcd's data. The last is the history that the cluster will have.
    pub data: Vec<(Option<NodeName>, Download)>,
}

impl Takeover {
    pub async fn execute(
        self,
        store: Option<&Store<Runbook>>,
        inventory: &Inventory,
        talosconfig: &Talosconfig,
        common: &Common,
        limits: &Limits,
    ) -> Result<Ending, Stop> {
        let state = store
            .map_or_else(|| self.blank_state(&inventory.cluster), |store| store.state().clone());
        let seen = inventory.mark.as_ref();
        let claim = guard::claim(common, talosconfig, (&state, &self.work.runbook), seen).await?;
        let created;
        let store = match store {
            Some(store) => store,
            None => {
                created = Store::create(&common.state, state, []).map_err(Stop::refused)?;
                &created
            }
        };
        self.record(store, claim.turn()).map_err(Stop::refused)?;
        session::execute(store, claim, talosconfig, common, limits).await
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
            state.take_over(self.work.runbook);
        })
    }
}
