//! The snapshot that a restore starts from.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context as _, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use tempfile::{NamedTempFile, TempDir};

use crate::model::{Member, NodeName, Stop, refuse};
use crate::state::snapshot::{Snapshot, SnapshotError};
use crate::state::{self, State, Store};
use crate::talos_move::inspect::{Copies, Download};
use crate::talos_move::inventory::Inventory;
use crate::talos_move::plan::{Finding, Order, Recovery};
use crate::talos_move::runbook::Runbook;

#[derive(Debug)]
pub struct Source {
    pub copy: Download,
    /// What the plan has to say about it.
    pub findings: Vec<Finding>,
    pub folder: TempDir,
}

impl Source {
    /// `None` for any other command.
    pub fn of(
        order: &Order,
        state_file: &Path,
        store: Option<&Store<Runbook>>,
    ) -> Result<Option<Self>, Stop> {
        let Order::Restore { snapshot, .. } = order else { return Ok(None) };
        let newest = store.and_then(|store| {
            let backup = store.state().baselines().next_back()?.clone();
            // An earlier release gave a snapshot from a file the age of that file.
            Some((store.folder().join(backup.file), backup.taken.filter(|_| backup.node.is_some())))
        });
        let Some((path, taken)) = snapshot.clone().map(|path| (path, None)).or(newest) else {
            refuse!("{} names no snapshot: pass --snapshot FILE", state_file.display());
        };
        let folder = state::scratch(state_file).map_err(Stop::refused)?;
        let copy = load(&path, taken, folder.path()).map_err(Stop::refused)?;
        Ok(Some(Self { copy, findings: Vec::new(), folder }))
    }

    /// Compares it with what the nodes hold.
    pub fn judge(
        &mut self,
        recovery: &mut Recovery,
        (inventory, copies): (&Inventory, &Copies),
        state: Option<&State<Runbook>>,
        now: Timestamp,
    ) -> Result<(), Stop> {
        let Order::Restore { snapshot, from_another_cluster: is_accepted } = recovery.order.clone()
        else {
            return Ok(());
        };
        let Download { taken, snapshot: own, .. } = &self.copy;
        recovery.members =
            old_members(inventory, copies, (!is_accepted).then_some(&self.copy), state);
        self.findings.push(Finding::Loses {
            taken: *taken,
            minutes_old: taken.map(|taken| now.duration_since(taken).as_mins()),
            keys: own.key_count(),
            revision: own.revision(),
            newest: copies.downloads().map(|(_, copy)| copy.snapshot.revision()).max(),
        });
        let doubt = snapshot
            .map(|_| doubt(&self.copy, inventory, copies))
            .transpose()
            .map_err(Stop::refused)?;
        self.findings
            .extend(doubt.flatten().map(|why| Finding::ForeignSnapshot { why, is_accepted }));
        Ok(())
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
