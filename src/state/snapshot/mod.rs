//! Reads an etcd database: a snapshot, or a raw copy of `member/snap/db`.
//!
//! The file may be truncated, torn or not a database at all, so nothing in it is trusted. Memory
//! is a few pages, one value, and some tens of bytes for each key.

mod ancestry;
mod bolt;
mod bump;
mod compare;
mod continuity;
mod dates;
mod history;
mod log;
mod records;
mod trailer;

use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use serde::Deserialize;

pub use compare::{Comparison, compare};
pub use log::{Log, Tail};

use crate::model::Url;
use bolt::{Bucket, Database, Entry};
use history::{History, Revision};

/// Where the bucket `meta` records the last compaction that was begun, and the last that ended.
const COMPACTION_KEYS: [&[u8]; 2] = [b"scheduledCompactRev", b"finishedCompactRev"];

#[derive(Debug, thiserror::Error)]
#[error("the etcd database {} {fault}", path.display())]
pub struct SnapshotError {
    pub path: PathBuf,
    pub fault: Fault,
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("cannot be read: {0}")]
    Io(#[from] io::Error),
    #[error("is not one, or its first pages are destroyed")]
    NotADatabase,
    #[error("is cut short")]
    Truncated,
    #[error("does not match its SHA-256 checksum")]
    Checksum,
    #[error("is damaged: {0}")]
    Damaged(&'static str),
    #[error("cannot be copied: {0}")]
    Copy(io::Error),
}

/// A member as the database records it. etcd 3.5 goes by its raft log, so this can lag behind.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct StoredMember {
    pub id: u64,
    /// Empty until the member has started.
    #[serde(default)]
    pub name: String,
    #[serde(rename = "peerURLs")]
    pub peer_urls: Vec<Url>,
    #[serde(default, rename = "isLearner")]
    pub is_learner: bool,
}

/// A database that has been read from end to end and found whole.
#[derive(Debug)]
pub struct Snapshot {
    path: PathBuf,
    database: Database,
    keys: Bucket,
    is_hashed: bool,
    summary: Summary,
}

#[derive(Debug, Default)]
struct Summary {
    last_write: i64,
    compacted: i64,
    consistent_index: u64,
    key_count: u64,
    members: Vec<StoredMember>,
    /// The IDs of former members, as etcd spells them.
    removed: BTreeSet<Vec<u8>>,
}

impl Snapshot {
    pub fn open(path: &Path) -> Result<Self, SnapshotError> {
        Self::read(path).map_err(|fault| SnapshotError { path: path.to_owned(), fault })
    }

    fn read(path: &Path) -> Result<Self, Fault> {
        let file = File::open(path)?;
        let size = file.metadata()?.len();
        let database = Database::open(&file, size)?;
        let is_hashed = trailer::verify(&file, size)?;
        let (mut summary, mut keys) = (Summary::default(), None);
        for (name, bucket) in database.buckets()? {
            if name == b"key" {
                summary.read_history(History::new(database.entries(&bucket)?))?;
                keys = Some(bucket);
                continue;
            }
            for entry in database.entries(&bucket)? {
                summary.read_entry(&name, &entry?)?;
            }
        }
        let keys = keys.ok_or(Fault::Damaged("it has no bucket of keys"))?;
        Ok(Self { path: path.to_owned(), database, keys, is_hashed, summary })
    }

    /// Whether the file ends in a checksum, which then matched. A raw copy has none, and neither
    /// has a snapshot that lost exactly its checksum. Without it, only the structure is verified.
    pub fn is_hashed(&self) -> bool {
        self.is_hashed
    }

    /// The revision that etcd would report when started on this database.
    pub fn revision(&self) -> i64 {
        self.summary.last_write.max(self.compacted()).max(1)
    }

    /// The revision of the last compaction, finished or not; 0 if there was none.
    pub fn compacted(&self) -> i64 {
        self.summary.compacted
    }

    /// The index of the last raft entry that the database reflects.
    pub fn consistent_index(&self) -> u64 {
        self.summary.consistent_index
    }

    /// The keys that exist at [`Self::revision`].
    pub fn key_count(&self) -> u64 {
        self.summary.key_count
    }

    pub fn members(&self) -> &[StoredMember] {
        &self.summary.members
    }

    /// Every stored write, oldest first.
    fn history(
        &self,
    ) -> Result<impl Iterator<Item = Result<history::Write, SnapshotError>>, SnapshotError> {
        let with_path = |fault| SnapshotError { path: self.path.clone(), fault };
        let entries = self.database.entries(&self.keys).map_err(with_path)?;
        Ok(History::new(entries).map(move |write| write.map_err(with_path)))
    }
}

impl Summary {
    fn read_history(&mut self, mut history: History) -> Result<(), Fault> {
        let mut alive = HashSet::new();
        for write in history.by_ref() {
            let write = write?;
            if write.is_deletion {
                alive.remove(&write.key_id());
            } else {
                alive.insert(write.key_id());
            }
        }
        self.last_write = history.reached();
        self.key_count = alive.len() as u64;
        Ok(())
    }

    fn read_entry(&mut self, bucket: &[u8], Entry { key, value, .. }: &Entry) -> Result<(), Fault> {
        match (bucket, key.as_slice()) {
            (b"meta", key) if COMPACTION_KEYS.contains(&key) => {
                self.compacted = self.compacted.max(Revision::parse(value)?.main);
            }
            (b"meta", b"consistent_index") => {
                let bytes = value.first_chunk().ok_or(Fault::Damaged("its raft index is short"))?;
                self.consistent_index = u64::from_be_bytes(*bytes);
            }
            (b"members", _) => {
                let member = serde_json::from_slice(value);
                self.members.push(member.map_err(|_| Fault::Damaged("a member is unreadable"))?);
            }
            (b"members_removed", _) => drop(self.removed.insert(key.clone())),
            _ => {}
        }
        Ok(())
    }
}
