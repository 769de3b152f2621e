//! Copying etcd's data off a node, whether or not its etcd answers.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufWriter, Write};
use std::path::Path;

use futures::future::join_all;
use jiff::Timestamp;
use tempfile::{NamedTempFile, TempDir};

use super::Inspection;
use crate::clients::talos::{self, Client, ETCD_FOLDER};
use crate::model::{Member, MemberId, NodeName};
use crate::state::snapshot::{LogOwner, Snapshot, StoredMember};
use crate::talos_move::plan::recovery::EtcdCopy;

/// A checked copy of a database. The file vanishes when this is dropped.
#[derive(Debug)]
pub struct Download {
    pub file: NamedTempFile,
    pub snapshot: Snapshot,
    pub taken: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// Consistent and checksummed, from an etcd that has had quorum since it started.
    Snapshot,
    /// The file on disk. It may lack the last writes, or be torn if etcd is writing.
    RawFile,
}

#[derive(Debug, thiserror::Error)]
pub enum DownloadError {
    #[error(transparent)]
    Talos(#[from] talos::Error),
    #[error("the copy {0}")]
    Damaged(String),
    #[error("cannot write the copy: {0}")]
    Io(#[from] std::io::Error),
}

impl Download {
    pub async fn fetch(
        client: &Client,
        source: Source,
        file: NamedTempFile,
    ) -> Result<Self, DownloadError> {
        let taken = Timestamp::now();
        let mut writer = BufWriter::with_capacity(1 << 20, file.as_file());
        match source {
            Source::Snapshot => client.download_snapshot(&mut writer).await?,
            Source::RawFile => client.download_database(&mut writer).await?,
        }
        writer.flush()?;
        drop(writer);
        // Talos ends a stream with OK even after a read error, so only the content counts.
        let snapshot = Snapshot::open(file.path())
            .map_err(|error| DownloadError::Damaged(error.fault.to_string()))?;
        if source == Source::Snapshot && !snapshot.is_hashed() {
            return Err(DownloadError::Damaged("was cut short".into()));
        }
        Ok(Self { file, snapshot, taken })
    }

    /// The best copy that the node can give.
    pub async fn copies(
        client: &Client,
        answers: bool,
        folder: &Path,
    ) -> Result<Self, DownloadError> {
        let fetch =
            async |source| Self::fetch(client, source, NamedTempFile::new_in(folder)?).await;
        for source in answers.then_some(Source::Snapshot).into_iter().chain([Source::RawFile]) {
            if let Ok(download) = fetch(source).await {
                return Ok(download);
            }
        }
        fetch(Source::RawFile).await
    }

    pub fn members(&self) -> Vec<Member> {
        let member = |stored: &StoredMember| Member {
            id: MemberId(stored.id),
            name: (!stored.name.is_empty()).then(|| stored.name.as_str().into()),
            peers: stored.peer_urls.iter().filter_map(|url| url.host().address()).collect(),
            clients: Default::default(),
            is_learner: stored.is_learner,
        };
        self.snapshot.members().iter().map(member).collect()
    }
}

/// Copies of etcd's data from every node that has some, held in a private folder until they are kept.
#[derive(Debug)]
pub struct Copies {
    pub by_node: BTreeMap<NodeName, Download>,
    pub summaries: BTreeMap<NodeName, EtcdCopy>,
    pub failed: Vec<(NodeName, DownloadError)>,
    _folder: TempDir,
}

impl Copies {
    pub async fn take(inspection: &Inspection, folder: TempDir) -> Self {
        let holders = inspection.inventory.control_planes().filter(|node| node.live.etcd.has_data);
        let clients =
            holders.filter_map(|node| Some((node, &inspection.sessions.get(&node.id)?.client)));
        let copies = join_all(clients.map(async |(node, client)| {
            let copy = Download::copies(client, node.live.etcd.status.is_some(), folder.path());
            (node.name.clone(), tokio::join!(copy, owner(client), since(client)))
        }));
        let (mut by_node, mut summaries, mut failed) =
            (BTreeMap::new(), BTreeMap::new(), Vec::new());
        for (node, (copy, owner, since)) in copies.await {
            let Ok(copy) = copy.map_err(|error| failed.push((node.clone(), error))) else {
                continue;
            };
            let summary = EtcdCopy {
                cluster: owner.map(|owner| MemberId(owner.cluster)),
                member: owner.map(|owner| MemberId(owner.member)),
                since,
                index: copy.snapshot.consistent_index(),
                revision: copy.snapshot.revision(),
                keys: copy.snapshot.key_count(),
                members: copy.members(),
                differs_from: BTreeSet::new(),
            };
            summaries.insert(node.clone(), summary);
            by_node.insert(node, copy);
        }
        for (node, copy) in &by_node {
            let others = by_node.iter().filter(|(other, theirs)| {
                *other != node && !copy.snapshot.agrees_with(&theirs.snapshot).unwrap_or_default()
            });
            let others = others.map(|(other, _)| other.clone()).collect();
            summaries.entry(node.clone()).and_modify(|summary| summary.differs_from = others);
        }
        Self { by_node, summaries, failed, _folder: folder }
    }
}

/// Talos has no call for etcd's cluster ID, but etcd's log begins with it.
async fn owner(client: &Client) -> Option<LogOwner> {
    let folder = format!("{ETCD_FOLDER}/member/wal");
    let files = client.entries(&folder).await.ok()?;
    let log = files.iter().rfind(|file| file.name.ends_with(".wal"))?;
    LogOwner::read(&client.head_of(&format!("{folder}/{}", log.name)).await.ok()?)
}

/// etcd fills its folder `member` once, when it first starts.
async fn since(client: &Client) -> Option<Timestamp> {
    client.entries(ETCD_FOLDER).await.ok()?.iter().find(|entry| entry.name == "member")?.modified
}
