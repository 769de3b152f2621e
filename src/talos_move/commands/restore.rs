//! Rebuilding etcd from a snapshot, on request or as a move's fallback.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context as _, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use tempfile::NamedTempFile;

use super::recovery::{self, Takeover};
use super::{Context, Ending};
use crate::model::{Member, NodeName, Outcome, Status, Stop, refuse};
use crate::state::snapshot::{Snapshot, SnapshotError};
use crate::state::{self, Store};
use crate::talos_move::inspect::{Copies, Download};
use crate::talos_move::inventory::Inventory;
use crate::talos_move::plan::Finding;
use crate::talos_move::plan::recovery::restore;
use crate::talos_move::runbook::Runbook;

#[derive(Clone, Copy, Debug)]
pub enum Occasion<'a> {
    Asked {
        snapshot: Option<&'a Path>,
        from_another_cluster: bool,
    },
    /// A move has given up, and nobody is there to ask.
    Fallback,
}

impl Context<'_> {
    /// Restores only if the run has given up.
    pub async fn fall_back(&self, ending: Ending, store: &Store<Runbook>) -> Outcome {
        if !ending.has_given_up {
            return Ok(ending.exit);
        }
        self.console.say("\nFalling back on a restore.");
        // The move has changed things, so a refusal would no longer mean that nothing has changed.
        self.restore(Occasion::Fallback, Some(store)).await.map_err(|stop| {
            if stop.status == Status::Refused {
                Stop { status: Status::Failed, ..stop }
            } else {
                stop
            }
        })
    }

    pub async fn restore(&self, occasion: Occasion<'_>, store: Option<&Store<Runbook>>) -> Outcome {
        let state = store.map(|store| store.state().clone());
        let scratch = state::scratch(self.state_file).map_err(Stop::refused)?;
        let newest = store.zip(state.as_ref().and_then(|state| state.baselines().next_back()));
        let source = match (occasion, newest) {
            (Occasion::Asked { snapshot: Some(path), .. }, _) => load(path, None, scratch.path()),
            (_, Some((store, backup))) => {
                load(&store.folder().join(&backup.file), Some(backup.taken), scratch.path())
            }
            (_, None) => Err(anyhow!(
                "{} names no snapshot: pass --snapshot FILE",
                self.state_file.display()
            )),
        };
        let source = source.map_err(Stop::refused)?;

        let inspection = self.inspect_for_recovery(state.as_ref(), None).await?;
        let inventory = &inspection.inventory;
        state.as_ref().map_or(Ok(()), |state| self.up_to_date(state, inventory.mark.as_ref()))?;
        let is_unattended = matches!(occasion, Occasion::Fallback);
        let is_late = inventory.control_planes().any(|node| node.live.etcd.is_late());
        if is_unattended && (inventory.members().is_some() || is_late) {
            refuse!(
                "not restoring: etcd has quorum or is only slow, so a restore could only lose writes"
            );
        }
        let mut copies = self.copies(&inspection).await?;
        let consent = self.consent_after(state.as_ref(), inventory);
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
        self.console.show(&inventory.cluster, &plan)?;
        let work = recovery::approved(&plan)?;
        if !is_unattended {
            let question = format!(
                "Replace the etcd data of cluster {} by the snapshot?",
                inventory.cluster.name
            );
            self.confirm(&question, &inspection).await?;
        } else if self.console.interrupt()?.is_cancelled() {
            return Err(Stop::failed(anyhow!(
                "interrupted, so no restore was begun. Run `reip resume` or `reip restore`"
            )));
        }

        let found =
            std::mem::take(&mut copies.by_node).into_iter().map(|(node, copy)| (Some(node), copy));
        let takeover = Takeover {
            data: found.chain([(None, source)]).collect(),
            ..Takeover::new(work, consent)
        };
        Ok(self.take_over(takeover, store, inventory).await?.exit)
    }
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
