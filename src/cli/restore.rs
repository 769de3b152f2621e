//! `reip restore`, and the same as a move's fallback.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use jiff::Timestamp;
use tempfile::NamedTempFile;

use super::flags::{Common, Limits};
use super::recovery::{self, Copies};
use super::{Outcome, Stop, plan, rollback, runtime, session};
use crate::cluster::{Inventory, NodeName};
use crate::job::Consent;
use crate::plan::Finding;
use crate::plan::recovery::restore;
use crate::runbook::{Edition, Runbook};
use crate::snapshot::Snapshot;
use crate::state::{self, Store};
use crate::survey::Download;
use crate::talos::Talosconfig;

/// Rebuild etcd from a snapshot; what was written after it is lost
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  reip restore --fenced cp1\n  reip restore --snapshot etcd.snapshot --allow-wipe"
)]
pub struct Args {
    /// A snapshot from talosctl, or a raw copy of member/snap/db [default: the run's newest]
    #[arg(long, value_name = "FILE")]
    snapshot: Option<PathBuf>,

    #[command(flatten)]
    common: Common,

    #[command(flatten)]
    limits: Limits,
}

pub fn run(Args { snapshot, common, limits }: Args) -> Outcome {
    runtime::block_on(common.verbose, async {
        let (store, talosconfig) =
            (recovery::open_if_present(&common.state)?, common.talosconfig()?);
        let begun = prepare(
            store.as_ref(),
            Occasion::Asked { snapshot: snapshot.as_deref() },
            &talosconfig,
            &common,
            &limits,
        )
        .await?;
        let store =
            begun.or(store).ok_or_else(|| Stop::failed(anyhow!("there is no state file")))?;
        session::execute(&store, &talosconfig, &common, &limits).await
    })
}

#[derive(Clone, Copy, Debug)]
pub enum Occasion<'a> {
    Asked {
        snapshot: Option<&'a Path>,
    },
    /// A move has given up, and nobody is there to ask.
    Fallback,
}

/// Plans the restore, asks, and makes it the current run. Returns the state if it had to begin one.
pub async fn prepare(
    store: Option<&Store<Runbook>>,
    occasion: Occasion<'_>,
    talosconfig: &Talosconfig,
    common: &Common,
    limits: &Limits,
) -> Result<Option<Store<Runbook>>, Stop> {
    let state = store.map(|store| store.state().clone());
    let scratch = state::scratch(&common.state).map_err(Stop::refused)?;
    let newest = store.zip(state.as_ref().and_then(|state| state.baselines().next_back()));
    let source = match (occasion, newest) {
        (Occasion::Asked { snapshot: Some(path) }, _) => load(path, None, scratch.path()),
        (_, Some((store, backup))) => {
            load(&store.folder().join(&backup.file), Some(backup.taken), scratch.path())
        }
        (_, None) => {
            Err(anyhow!("{} names no snapshot: pass --snapshot FILE", common.state.display()))
        }
    };
    let source = source.map_err(Stop::refused)?;

    let survey = recovery::survey(common, talosconfig, state.as_ref(), None).await?;
    let inventory = &survey.inventory;
    let is_unattended = matches!(occasion, Occasion::Fallback);
    if is_unattended && inventory.members().is_some() {
        return Err(Stop::refused(anyhow!(
            "not restoring: etcd has quorum, so a restore could only lose writes"
        )));
    }
    let copies = Copies::take(&survey, &common.state).await?;
    let consent = limits
        .consent(state.as_ref().map_or(&Consent::default(), |state| &state.consent), inventory);
    let destination = match (store, &state) {
        // An unfinished run is taken to its end, unless the machines are still to be carried there.
        (Some(store), Some(state)) if !state.run.is_finished() => {
            let is_out_of_reach =
                rollback::carry_step(&state.run).is_some() && !rollback::was_carried(&state.run);
            let end = if is_out_of_reach { Edition::Original } else { Edition::Final };
            Some(recovery::destination(store, state, &state.run.plan, end)?)
        }
        _ => None,
    };

    let mut plan = restore(
        inventory,
        destination.as_ref(),
        &old_members(inventory, &copies, &source),
        &consent,
    );
    plan.add([Finding::Loses {
        taken: source.taken,
        minutes_old: Timestamp::now().duration_since(source.taken).as_mins(),
        keys: source.snapshot.key_count(),
        revision: source.snapshot.revision(),
        newest: copies.by_node.values().map(|copy| copy.snapshot.revision()).max(),
    }]);
    plan.add(copies.unsaved(false));
    plan::show(common, &inventory.cluster, &plan)?;
    let work = recovery::approved(&plan)?;
    if !is_unattended {
        common.confirm(&format!(
            "Replace the etcd data of cluster {} by the snapshot?",
            inventory.cluster.name
        ))?;
    }

    let begun = store
        .is_none()
        .then(|| recovery::begin(&common.state, &inventory.cluster, &work))
        .transpose()
        .map_err(Stop::refused)?;
    let data = copies
        .by_node
        .into_iter()
        .map(|(node, copy)| (Some(node), copy))
        .chain([(None, source)])
        .collect();
    if let Some(store) = store.or(begun.as_ref()) {
        recovery::take_over(store, &work, consent, data).map_err(Stop::refused)?;
    }
    Ok(begun)
}

/// What is checked is a private copy, so it is also what gets restored.
fn load(path: &Path, taken: Option<Timestamp>, scratch: &Path) -> anyhow::Result<Download> {
    let context = || format!("cannot read the snapshot {}", path.display());
    let mut original = File::open(path).with_context(context)?;
    let mut file = NamedTempFile::new_in(scratch)?;
    std::io::copy(&mut original, &mut file).with_context(context)?;
    let snapshot = Snapshot::open(file.path()).map_err(|error| {
        anyhow!("the snapshot {} {}. Nothing was changed", path.display(), error.fault)
    })?;
    let taken = match taken {
        Some(taken) => taken,
        None => original.metadata()?.modified()?.try_into()?,
    };
    Ok(Download { file, snapshot, taken })
}

/// Whoever may hold the old cluster's data, by the freshest list there is.
fn old_members(
    inventory: &Inventory,
    copies: &Copies,
    source: &Download,
) -> BTreeMap<NodeName, BTreeSet<IpAddr>> {
    let live = inventory.nodes.iter().filter_map(|node| node.live.etcd.members.clone());
    let mut members: Vec<_> =
        live.chain(copies.by_node.values().map(|copy| copy.summary().members)).flatten().collect();
    if members.is_empty() {
        members = source.summary().members;
    }
    members.into_iter().filter_map(|member| Some((member.name?, member.peers))).collect()
}
