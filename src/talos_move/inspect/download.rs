//! Copying etcd's data off a node, whether or not its etcd answers.

use std::io::{BufWriter, Write};
use std::path::Path;

use jiff::Timestamp;
use tempfile::NamedTempFile;

use crate::clients::talos::{self, Client};
use crate::model::{Etcd, Member, MemberId};
use crate::state::snapshot::{Snapshot, StoredMember};

/// A checked copy of a database. The file vanishes when this is dropped.
#[derive(Debug)]
pub struct Download {
    pub file: NamedTempFile,
    pub snapshot: Snapshot,
    /// When its data was current, if that is known.
    pub taken: Option<Timestamp>,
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

impl DownloadError {
    /// Whether the fault is in the node's files, so that trying again cannot help.
    pub fn is_damage(&self) -> bool {
        match self {
            Self::Talos(error) => error.is_not_found(),
            Self::Damaged(_) => true,
            Self::Io(_) => false,
        }
    }
}

impl Download {
    pub async fn fetch(
        client: &Client,
        source: Source,
        file: NamedTempFile,
    ) -> Result<Self, DownloadError> {
        let taken = Some(client.computer.now());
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
    pub async fn best(client: &Client, etcd: &Etcd, folder: &Path) -> Result<Self, DownloadError> {
        let fetch =
            async |source| Self::fetch(client, source, NamedTempFile::new_in(folder)?).await;
        let mut copy = fetch(etcd.status.map_or(Source::RawFile, |_| Source::Snapshot)).await;
        for _ in 0..2 {
            if copy.is_err() {
                copy = fetch(Source::RawFile).await;
            }
        }
        // The data of a member without quorum is older than the copy.
        let age = |copy: &Self| copy.snapshot.written_at().ok().flatten();
        copy.map(|copy| if etcd.is_serving() { copy } else { Self { taken: age(&copy), ..copy } })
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
