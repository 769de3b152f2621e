//! What `rollback`, `restore` and `rescue` share: looking at a cluster in any state, and taking
//! over a state file that may or may not exist.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use anyhow::anyhow;
use futures::future::join_all;
use tempfile::TempDir;

use super::flags::Common;
use super::{Status, Stop, plan, session};
use crate::cluster::{Cluster, Digest, NodeName};
use crate::job::Consent;
use crate::mapping::Mapping;
use crate::plan::recovery::Destination;
use crate::plan::{Finding, Plan, Work};
use crate::runbook::{Edition, Runbook};
use crate::state::{self, MappingRecord, State, Store, StoreError};
use crate::survey::{self, Download, DownloadError, Survey};
use crate::talos::{Talosconfig, Target};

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

pub fn destination<'a>(
    store: &Store<Runbook>,
    state: &'a State<Runbook>,
    book: &'a Runbook,
    end: Edition,
) -> Result<Destination<'a>, Stop> {
    let digests = book
        .machines
        .iter()
        .filter_map(|(node, machine)| Some((node, *machine.configs.get(&end)?)));
    let configs = digests.map(|(node, digest)| Ok((node.clone(), store.config(node, digest)?)));
    let configs = configs.collect::<Result<_, StoreError>>().map_err(Stop::refused)?;
    Ok(Destination { book, end, configs, history: state.runs().map(|run| &run.plan).collect() })
}

/// Copies of etcd's data from every node that has some, held in a private folder until they are kept.
#[derive(Debug)]
pub struct Copies {
    pub by_node: BTreeMap<NodeName, Download>,
    failed: Vec<(NodeName, DownloadError)>,
    _folder: TempDir,
}

impl Copies {
    pub fn unsaved(&self, is_vital: bool) -> impl Iterator<Item = Finding> {
        self.failed.iter().map(move |(node, error)| Finding::Unsaved {
            node: node.clone(),
            error: error.to_string(),
            is_vital,
        })
    }

    pub async fn take(survey: &Survey, state: &Path) -> Result<Self, Stop> {
        let folder = state::scratch(state).map_err(Stop::refused)?;
        let holders = survey.inventory.control_planes().filter(|node| node.live.etcd.has_data);
        let copies = holders.filter_map(|node| Some((node, survey.sessions.get(&node.id)?))).map(
            async |(node, session)| {
                let _ = writeln!(std::io::stderr(), "Copying etcd's data from {}", node.name);
                (
                    node.name.clone(),
                    Download::salvage(
                        &session.client,
                        node.live.etcd.status.is_some(),
                        folder.path(),
                    )
                    .await,
                )
            },
        );
        let (mut by_node, mut failed) = (BTreeMap::new(), Vec::new());
        for (node, copy) in join_all(copies).await {
            match copy {
                Ok(copy) => drop(by_node.insert(node, copy)),
                Err(error) => failed.push((node, error)),
            }
        }
        Ok(Self { by_node, failed, _folder: folder })
    }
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

/// Makes `work` the current run. Its configs and `data` are on disk before the state names it.
pub fn take_over(
    store: &Store<Runbook>,
    work: &Work,
    consent: Consent,
    data: Vec<(Option<NodeName>, Download)>,
) -> Result<(), StoreError> {
    store.keep_configs(work.configs())?;
    let backups = keep(store, data)?;
    store.update(|state| {
        // Where there is new data, the last of it is the history that the cluster will have.
        if !backups.is_empty() {
            state.backups.extend(backups);
            state.backups.iter_mut().rev().skip(1).for_each(|backup| backup.superseded = true);
        }
        state.consent = consent;
        state.take_over(work.runbook.clone());
    })
}

fn keep(
    store: &Store<Runbook>,
    data: Vec<(Option<NodeName>, Download)>,
) -> Result<Vec<state::Backup>, StoreError> {
    data.into_iter()
        .map(|(node, copy)| store.keep_snapshot(copy.file, &copy.snapshot, node, copy.taken))
        .collect()
}

/// A state for a recovery that has none to take over.
pub fn begin(path: &Path, cluster: &Cluster, work: &Work) -> Result<Store<Runbook>, StoreError> {
    let mapping = MappingRecord { sha256: Digest::of(""), pairs: Vec::new() };
    let idle = Runbook { phases: Vec::new(), ..work.runbook.clone() };
    Store::create(path, State::new(cluster.clone(), mapping, Consent::default(), idle), [])
}
