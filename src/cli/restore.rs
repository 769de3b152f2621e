//! `reip restore`, and the same as a move's fallback.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use tempfile::NamedTempFile;

use super::flags::{Common, Limits};
use super::recovery::{self, Takeover};
use super::{Outcome, Stop, guard, plan, runtime};
use crate::cluster::{Inventory, Member, NodeName};
use crate::job::Consent;
use crate::plan::Finding;
use crate::plan::recovery::restore;
use crate::runbook::Runbook;
use crate::snapshot::{Snapshot, SnapshotError};
use crate::state::{self, Store};
use crate::survey::{Copies, Download};
use crate::talos::Talosconfig;

/// Rebuild etcd from a snapshot; what was written after it is lost
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  reip restore --fenced cp1\n  reip restore --snapshot etcd.snapshot"
)]
pub struct Args {
    /// A snapshot from talosctl, or a raw copy of member/snap/db [default: the run's newest]
    #[arg(long, value_name = "FILE")]
    snapshot: Option<PathBuf>,
    /// Restore the snapshot although it seems to be of another cluster
    #[arg(long, requires = "snapshot")]
    from_another_cluster: bool,

    #[command(flatten)]
    common: Common,

    #[command(flatten)]
    limits: Limits,
}

pub fn run(Args { snapshot, from_another_cluster, common, limits }: Args) -> Outcome {
    runtime::block_on(common.verbose, async {
        let (store, talosconfig) =
            (recovery::open_if_present(&common.state)?, common.talosconfig()?);
        let occasion = Occasion::Asked { snapshot: snapshot.as_deref(), from_another_cluster };
        run_for(occasion, store.as_ref(), &talosconfig, &common, &limits).await
    })
}

#[derive(Clone, Copy, Debug)]
pub enum Occasion<'a> {
    Asked {
        snapshot: Option<&'a Path>,
        from_another_cluster: bool,
    },
    /// A move has given up, and nobody is there to ask.
    Fallback,
}

pub async fn run_for(
    occasion: Occasion<'_>,
    store: Option<&Store<Runbook>>,
    talosconfig: &Talosconfig,
    common: &Common,
    limits: &Limits,
) -> Outcome {
    let state = store.map(|store| store.state().clone());
    let scratch = state::scratch(&common.state).map_err(Stop::refused)?;
    let newest = store.zip(state.as_ref().and_then(|state| state.baselines().next_back()));
    let source = match (occasion, newest) {
        (Occasion::Asked { snapshot: Some(path), .. }, _) => load(path, None, scratch.path()),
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
    state
        .as_ref()
        .map_or(Ok(()), |state| guard::up_to_date(&common.state, state, inventory.mark.as_ref()))?;
    let is_unattended = matches!(occasion, Occasion::Fallback);
    let is_late = inventory.control_planes().any(|node| node.live.etcd.is_late());
    if is_unattended && (inventory.members().is_some() || is_late) {
        return Err(Stop::refused(anyhow!(
            "not restoring: etcd has quorum or is only slow, so a restore could only lose writes"
        )));
    }
    let mut copies = recovery::copies(&survey, &common.state).await?;
    let consent = limits
        .consent(state.as_ref().map_or(&Consent::default(), |state| &state.consent), inventory);
    let (destination, conflicts) =
        recovery::end_of_unfinished(store.zip(state.as_ref()), inventory)?;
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
    plan.add(recovery::unsaved(&copies, false).chain(conflicts));
    if let Occasion::Asked { snapshot: Some(_), from_another_cluster: is_accepted } = occasion {
        let doubt = doubt(&source, inventory, &copies).map_err(Stop::refused)?;
        plan.add(doubt.map(|why| Finding::ForeignSnapshot { why, is_accepted }));
    }
    plan::show(common, &inventory.cluster, &plan)?;
    let work = recovery::approved(&plan)?;
    if !is_unattended {
        let question =
            format!("Replace the etcd data of cluster {} by the snapshot?", inventory.cluster.name);
        guard::confirm(common, &question, &survey).await?;
    } else if runtime::interrupt().map_err(Stop::failed)?.is_cancelled() {
        return Err(Stop::failed(anyhow!(
            "interrupted, so no restore was begun. Run `reip resume` or `reip restore`"
        )));
    }

    let found =
        std::mem::take(&mut copies.by_node).into_iter().map(|(node, copy)| (Some(node), copy));
    let takeover = Takeover { work, consent, data: found.chain([(None, source)]).collect() };
    Ok(takeover.execute(store, inventory, talosconfig, common, limits).await?.exit)
}

/// Why the snapshot may be of another cluster, by the best evidence that there is.
fn doubt(
    source: &Download,
    inventory: &Inventory,
    copies: &Copies,
) -> Result<Option<&'static str>, SnapshotError> {
    let authority = inventory
        .control_planes()
        .find_map(|node| BASE64_STANDARD.decode(node.config.kubernetes_ca()?).ok());
    if let Some(has_it) =
        authority.map(|pem| source.snapshot.has_kubernetes_ca(&pem)).transpose()?.flatten()
    {
        return Ok((!has_it).then_some("its Kubernetes has another certificate authority"));
    }
    let mut written =
        copies.by_node.values().filter(|copy| !copy.snapshot.is_unwritten()).peekable();
    if written.peek().is_some() && !source.snapshot.is_unwritten() {
        let agreements = written.map(|copy| copy.snapshot.agrees_with(&source.snapshot));
        let agrees = agreements.collect::<Result<Vec<_>, _>>()?.contains(&true);
        return Ok(
            (!agrees).then_some("the data on the nodes has other writes at the same revisions")
        );
    }
    if written.peek().is_some() {
        return Ok(Some("nothing was ever written to it"));
    }
    let is_here = |member: &Member| {
        inventory.control_planes().any(|node| member.name.as_ref() == Some(&node.name))
    };
    Ok((!source.members().iter().any(is_here))
        .then_some("none of its members is a control plane here"))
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
        live.chain(copies.by_node.values().map(Download::members)).flatten().collect();
    if members.is_empty() {
        members = source.members();
    }
    members.into_iter().filter_map(|member| Some((member.name?, member.peers))).collect()
}
