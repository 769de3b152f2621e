//! What verification reads from the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::join_all;

use super::Verifier;
use crate::clients::etcd::{self, Hash, Reading};
use crate::model::{Consent, Live, NodeName, Observation, View};
use crate::state::snapshot::{self, Comparison, Snapshot};
use crate::talos_move::inspect::{Download, Source, holds, returned};
use crate::talos_move::runbook::Runbook;

#[derive(Debug)]
pub(super) struct Evidence<'a> {
    pub book: &'a Runbook,
    /// Without the fenced machines.
    pub view: View,
    pub consent: Consent,
    /// The fenced machines that answer.
    pub returned: BTreeSet<NodeName>,
    /// A linearizable read through each member whose port is open to this computer.
    pub readings: BTreeMap<NodeName, Result<Reading, String>>,
    /// Their hashes of all data up to one revision.
    pub hashes: BTreeMap<NodeName, Hash>,
    /// A snapshot of now against every copy that the operator has not given up, oldest first.
    pub comparisons: Result<Vec<Comparison>, String>,
}

pub(super) async fn gather(verifier: Verifier<'_>) -> Evidence<'_> {
    let Verifier { store, book, fleet } = verifier;
    let consent = store.state().consent.clone();
    let (mut view, returned) = tokio::join!(fleet.look_at_all(), returned(fleet, &consent));
    view.retain(|node, _| !consent.fenced.contains(node));
    // One slow answer must not fail the run.
    let is_whole =
        |live: &Live| !live.etcd.runs() || (live.etcd.is_serving() && live.etcd.status.is_some());
    for _ in 0..3 {
        let unknown =
            view.iter_mut().filter(|(_, observation)| !observation.live().is_some_and(is_whole));
        join_all(unknown.map(async |(node, observation)| {
            tokio::time::sleep(Duration::from_secs(1)).await;
            *observation = fleet.look(node).await;
        }))
        .await;
    }
    join_all(view.iter_mut().map(async |(node, observation)| {
        if let Err(error) = fleet.client(node).await.ok()?.await_name().await {
            *observation = Observation::Silent(error.to_string());
        }
        Some(())
    }))
    .await;

    let direct = book.control_planes().map(|(node, _)| async move {
        let mut member = etcd::Member::connect(&fleet.client(node).await.ok()?).await.ok()?;
        let reading = member.read().await.map_err(|error| format!("{error:#}"));
        Some((node.clone(), member, reading))
    });
    let mut members: Vec<_> = join_all(direct).await.into_iter().flatten().collect();
    let readings: BTreeMap<_, _> =
        members.iter().map(|(node, _, reading)| (node.clone(), reading.clone())).collect();

    let common_revision = readings.values().flatten().map(|reading| reading.revision).min();
    let hashes = members.iter_mut().map(|(node, member, _)| async move {
        Some((node.clone(), member.hash(common_revision?).await.ok()?))
    });
    let (hashes, comparisons) = tokio::join!(join_all(hashes), compare(verifier));
    Evidence {
        book,
        view,
        consent,
        returned,
        readings,
        hashes: hashes.into_iter().flatten().collect(),
        comparisons: comparisons.map_err(|error| format!("{error:#}")),
    }
}

/// Goes through Talos alone, so it works where port 2379 is closed.
async fn compare(Verifier { store, book, fleet }: Verifier<'_>) -> anyhow::Result<Vec<Comparison>> {
    let client = fleet.client(&book.survivor).await?;
    let now = Download::fetch(&client, Source::Snapshot, store.draft()?).await?;
    let paths: Vec<_> =
        store.state().baselines().map(|backup| store.folder().join(&backup.file)).collect();
    // A compaction can hide the way from an old snapshot to now, while a later snapshot shows it.
    let (mut comparisons, mut proved) = (Vec::new(), Vec::new());
    for path in paths.iter().rev() {
        let before = Snapshot::open(path)?;
        let mut comparison = snapshot::compare(&before, &now.snapshot)?;
        comparison.is_unbroken |= proved.iter().any(|later| holds(later, &before));
        proved.extend(comparison.is_unbroken.then_some(before));
        comparisons.insert(0, comparison);
    }
    Ok(comparisons)
}
