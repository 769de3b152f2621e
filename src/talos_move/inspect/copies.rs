//! What the control planes hold, read from copies of their databases and from their logs.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use tempfile::TempDir;

use super::{Download, DownloadError};
use crate::clients::talos::{self, Client, ETCD_FOLDER};
use crate::guard::{self, Data, Disk, Evidence, Keeper, Seen};
use crate::model::{Live, MemberId, NodeName};
use crate::state::snapshot::{Log, Snapshot, compare};
use crate::talos_move::plan::EtcdCopy;

/// A control plane, as it was just seen.
#[derive(Debug)]
pub struct Holder {
    pub node: NodeName,
    pub client: Client,
    pub live: Live,
}

/// Held in a private folder until they are kept. A node without data has no entry.
#[derive(Debug, Default)]
pub struct Copies {
    pub by_node: BTreeMap<NodeName, EtcdData>,
    _folder: Option<TempDir>,
}

#[derive(Debug)]
pub struct EtcdData {
    pub database: Result<Download, DownloadError>,
    /// `Ok(None)` if it has no log.
    log: Result<Option<guard::Log>, DownloadError>,
    /// The node when the copy began.
    then: Live,
}

impl Copies {
    /// Those with quorum come last, so that their copies have all that the others had from them.
    pub async fn take(holders: impl Iterator<Item = Holder>, folder: TempDir) -> Self {
        let (serving, others): (Vec<_>, Vec<_>) = holders
            .filter(|own| own.live.etcd.has_data)
            .partition(|own| own.live.etcd.is_serving());
        let copy = async |Holder { node, client, live }| {
            let database = Download::best(&client, &live.etcd, folder.path()).await;
            let applied = database.as_ref().map_or(0, |own| own.snapshot.consistent_index());
            let log = log(&client, applied, live.etcd.is_serving()).await;
            (node, EtcdData { database, log, then: live })
        };
        let mut by_node = BTreeMap::from_iter(join_all(others.into_iter().map(copy)).await);
        by_node.extend(join_all(serving.into_iter().map(copy)).await);
        Self { by_node, _folder: Some(folder) }
    }

    pub fn downloads(&self) -> impl Iterator<Item = (&NodeName, &Download)> {
        self.by_node.iter().filter_map(|(node, data)| Some((node, data.database.as_ref().ok()?)))
    }

    pub fn of(&self, node: &NodeName) -> Option<&Snapshot> {
        Some(&self.by_node.get(node)?.database.as_ref().ok()?.snapshot)
    }

    pub fn failures(&self) -> impl Iterator<Item = (&NodeName, &DownloadError)> {
        let used = self.by_node.iter().filter(|(_, data)| !data.is_unused());
        used.filter_map(|(node, data)| {
            Some((node, data.database.as_ref().err().or(data.log.as_ref().err())?))
        })
    }

    pub fn into_downloads(self) -> (Vec<(NodeName, Download)>, Option<TempDir>) {
        let all = self.by_node.into_iter();
        (all.filter_map(|(node, data)| Some((node, data.database.ok()?))).collect(), self._folder)
    }

    pub fn rename(&mut self, name: impl Fn(&NodeName) -> NodeName) {
        let all = std::mem::take(&mut self.by_node).into_iter();
        self.by_node = all.map(|(node, data)| (name(&node), data)).collect();
    }

    /// For the planner.
    pub fn summaries(&self) -> BTreeMap<NodeName, EtcdCopy> {
        let summary = |(node, copy): (&NodeName, &Download)| {
            let (own, log) = (&copy.snapshot, self.by_node.get(node).and_then(EtcdData::log));
            let differs = |(other, theirs): &(&NodeName, &Download)| {
                *other != node && !holds(own, &theirs.snapshot) && !holds(&theirs.snapshot, own)
            };
            let summary = EtcdCopy {
                cluster: log.map(|log| log.cluster),
                member: log.map(|log| log.member),
                since: own.created_at().ok().flatten(),
                written: own.written_at().ok().flatten(),
                index: own.consistent_index(),
                revision: own.revision(),
                keys: own.key_count(),
                members: copy.members(),
                differs_from: self.downloads().filter(differs).map(|it| it.0.clone()).collect(),
            };
            (node.clone(), summary)
        };
        self.downloads().map(summary).collect()
    }

    /// For the guard. `nodes` are as they are now. What takes a closer look is assumed to be unsafe.
    pub fn evidence<'a>(
        &self,
        keeper: Keeper,
        snapshot: Option<&Snapshot>,
        nodes: impl Iterator<Item = (&'a NodeName, &'a Live)>,
    ) -> Evidence {
        let kept = if let Keeper::Node(node) = &keeper { self.of(node) } else { snapshot };
        let seen = |(node, live): (&NodeName, &Live)| {
            let data = self.by_node.get(node).filter(|data| data.is_current(live));
            let disk = match data {
                _ if !live.etcd.has_data => Disk::Empty,
                Some(data) => data.disk(kept),
                None => Disk::Unread,
            };
            let log = data.and_then(EtcdData::log).cloned();
            (
                node.clone(),
                Seen { etcd: live.etcd.clone(), is_stopped: false, has_log: false, disk, log },
            )
        };
        Evidence { nodes: nodes.map(seen).collect(), keeper, silent: BTreeSet::new() }
    }
}

impl EtcdData {
    fn log(&self) -> Option<&guard::Log> {
        self.log.as_ref().ok()?.as_ref()
    }

    fn is_unused(&self) -> bool {
        matches!((&self.log, &self.database), (Ok(None), Err(error)) if error.is_damage())
    }

    /// A reboot or a quorum may have changed the data since.
    fn is_current(&self, now: &Live) -> bool {
        (&self.then.boot, self.then.etcd.is_serving()) == (&now.boot, now.etcd.is_serving())
    }

    fn disk(&self, kept: Option<&Snapshot>) -> Disk {
        let (Ok(copy), Ok(_)) = (&self.database, &self.log) else {
            return if self.is_unused() { Disk::Unused } else { Disk::Unread };
        };
        let own = &copy.snapshot;
        Disk::Known(Data {
            keys: own.key_count(),
            revision: own.revision(),
            applied: own.consistent_index(),
            members: copy.members(),
            is_kept: own.is_unwritten() || kept.is_some_and(|kept| holds(kept, own)),
        })
    }
}

/// What cannot be compared is not held.
pub fn holds(one: &Snapshot, other: &Snapshot) -> bool {
    std::ptr::eq(one, other) || one.holds(other).unwrap_or_default()
}

/// Whether `one` is proved to lack a write of `other`. After a compaction, neither may be proved.
pub fn lacks(one: &Snapshot, other: &Snapshot) -> bool {
    compare(other, one).map_or(true, |comparison| comparison.lost > 0)
}

/// The path of the file of etcd's log that is being written.
pub async fn newest_log(client: &Client) -> Result<Option<String>, talos::Error> {
    let folder = format!("{ETCD_FOLDER}/member/wal");
    let files = client.entries(&folder).await?.into_iter().filter(|name| name.ends_with(".wal"));
    Ok(files.max().map(|newest| format!("{folder}/{newest}")))
}

/// Talos has no call for etcd's cluster ID, but each file of etcd's log begins with it. A member with
/// quorum applies what it logs, so the beginning is enough there.
async fn log(
    client: &Client,
    applied: u64,
    serves: bool,
) -> Result<Option<guard::Log>, DownloadError> {
    let Some(newest) = newest_log(client).await? else { return Ok(None) };
    let mut log = Log::default();
    client.read_until(&newest, &mut log, |log| serves || log.is_at_end()).await?;
    // Talos ends a stream with OK even after a read error.
    let is_whole = serves || log.is_at_end();
    let tail = log
        .finish(applied)
        .filter(|_| is_whole)
        .ok_or(DownloadError::Damaged("of its log is damaged".into()))?;
    Ok(Some(guard::Log {
        cluster: MemberId(tail.cluster),
        member: MemberId(tail.member),
        committed: tail.committed,
        writes: tail.writes,
        last_write: tail.last_write,
        removed: tail.removed.into_iter().map(MemberId).collect(),
        adds_voter: tail.adds_voter,
    }))
}
