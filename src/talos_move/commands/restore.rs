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
use super::{Context, Ending, losses};
use crate::guard::Keeper;
use crate::model::{
    Command, Loss, Member, NodeName, Outcome, RESCUE, RESTORE, Status, Stop, advice, refuse,
};
use crate::state::snapshot::{Snapshot, SnapshotError};
use crate::state::{self, State, Store};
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

impl Occasion<'_> {
    fn is_foreign(self) -> bool {
        matches!(self, Self::Asked { from_another_cluster: true, .. })
    }

    fn command(self) -> Command {
        let Self::Asked { snapshot: Some(file), from_another_cluster } = self else {
            return RESTORE;
        };
        let command = RESTORE.with("--snapshot").with(file.display());
        if from_another_cluster { command.with("--from-another-cluster") } else { command }
    }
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
                // An earlier release gave a snapshot from a file the age of that file.
                let taken = backup.taken.filter(|_| backup.node.is_some());
                load(&store.folder().join(&backup.file), taken, scratch.path())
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
        let (copies, consent) = (self.copies(&inspection).await?, self.consent.clone());
        let losses = losses::without(inventory, &copies, Keeper::Snapshot, Some(&source.snapshot));
        let mut on_nodes = losses.iter().filter(|loss| !matches!(loss, Loss::Unseen { .. }));
        if let Some(loss) = on_nodes.next().filter(|_| is_unattended) {
            let next =
                advice!("Run {}, which keeps the newest data.", RESCUE.fencing(&consent.fenced));
            return Err(Stop::refused(anyhow!("not restoring: {loss}")).advising(next));
        }
        let (destination, conflicts) =
            recovery::end_of_unfinished(store.zip(state.as_ref()), inventory)?;
        let mut plan = restore(
            inventory,
            destination.as_ref(),
            &old_members(
                inventory,
                &copies,
                (!occasion.is_foreign()).then_some(&source),
                state.as_ref(),
            ),
            &consent,
        );
        plan.add([Finding::Loses {
            taken: source.taken,
            minutes_old: source
                .taken
                .map(|taken| self.computer.now().duration_since(taken).as_mins()),
            keys: source.snapshot.key_count(),
            revision: source.snapshot.revision(),
            newest: copies.downloads().map(|(_, copy)| copy.snapshot.revision()).max(),
        }]);
        losses::show(&mut plan, &losses, &consent, |_| true);
        let unsaved = copies.failures().map(|(node, error)| Finding::Unsaved {
            node: node.clone(),
            error: error.to_string(),
            is_vital: !error.is_damage(),
        });
        plan.add(unsaved.chain(conflicts));
        if let Occasion::Asked { snapshot: Some(_), from_another_cluster: is_accepted } = occasion {
            let doubt = doubt(&source, inventory, &copies).map_err(Stop::refused)?;
            plan.add(doubt.map(|why| Finding::ForeignSnapshot { why, is_accepted }));
        }
        self.console.show(&inventory.cluster, &plan)?;
        let work = recovery::approved(&plan, occasion.command(), &consent)?;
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

        let (found, _folder) = copies.into_downloads();
        let found = found.into_iter().map(|(node, copy)| (Some(node), copy));
        let takeover = Takeover {
            data: found.chain([(None, source)]).collect(),
            is_chosen: true,
            losses,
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
    let mut written = copies
        .downloads()
        .map(|(_, copy)| copy)
        .filter(|copy| !copy.snapshot.is_unwritten())
        .peekable();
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
    // The file's own time is only that of its last copy.
    let taken = snapshot.written_at()?.or(taken);
    Ok(Download { file, snapshot, taken })
}

/// Whoever may hold the old cluster's data. The nodes' own lists are the freshest, unless they are all
/// of another cluster, such as one that somebody has bootstrapped by mistake.
fn old_members(
    inventory: &Inventory,
    copies: &Copies,
    source: Option<&Download>,
    state: Option<&State<Runbook>>,
) -> BTreeMap<NodeName, BTreeSet<IpAddr>> {
    let live = inventory.nodes.iter().filter_map(|node| node.live.etcd.members.clone());
    let stored = copies.downloads().map(|(_, copy)| copy.members());
    let has_heir = |source: &Download| {
        let mut written = copies.downloads().filter(|(_, copy)| !copy.snapshot.is_unwritten());
        written.any(|(_, copy)| copy.snapshot.agrees_with(&source.snapshot).unwrap_or_default())
    };
    let orphan = source.filter(|source| !has_heir(source));
    let members = orphan.map(Download::members).into_iter().chain(stored).chain(live).flatten();
    let planned = state.filter(|_| orphan.is_some()).into_iter().flat_map(|state| {
        let all = state.run.plan.control_planes();
        all.filter(|(node, _)| !state.consent.fenced.contains(*node))
    });
    let planned = planned.map(|(node, machine)| (node.clone(), machine.peers.clone()));
    planned.chain(members.filter_map(|member| Some((member.name?, member.peers)))).collect()
}
