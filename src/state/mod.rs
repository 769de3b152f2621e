//! The state file and the private folder beside it.

mod backup;
mod disk;
mod journal;
mod keepsakes;
mod store;

use serde::{Deserialize, Serialize};

pub use backup::Backup;
pub use disk::{free_bytes, replace, scratch};
pub use journal::{Entry, Event, Run};
pub use keepsakes::{Keepsakes, Saved};
pub use store::{Store, StoreError, peek, stamp};

use crate::cluster::{Cluster, Digest};
use crate::job::{Consent, Job};

/// Everything needed to go on, and no secret.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct State<J: Job> {
    pub cluster: Cluster,
    pub mapping: MappingRecord,
    pub consent: Consent,
    /// Oldest first.
    pub backups: Vec<Backup>,
    /// The run that began it all, if a rollback or a restore has taken over; and any between.
    pub earlier_runs: Vec<Run<J>>,
    pub run: Run<J>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MappingRecord {
    /// Of its meaning, not its spelling.
    pub sha256: Digest,
    /// For the reader; nothing depends on them.
    pub pairs: Vec<String>,
}

impl<J: Job> State<J> {
    pub fn new(cluster: Cluster, mapping: MappingRecord, consent: Consent, job: J) -> Self {
        Self {
            cluster,
            mapping,
            consent,
            backups: Vec::new(),
            earlier_runs: Vec::new(),
            run: Run::new(job),
        }
    }

    /// Ends the current run, finished or not, and begins another.
    pub fn take_over(&mut self, job: J) {
        self.earlier_runs.push(std::mem::replace(&mut self.run, Run::new(job)));
    }

    /// The backups whose keys the cluster must have, oldest first.
    pub fn baselines(&self) -> impl DoubleEndedIterator<Item = &Backup> {
        self.backups.iter().filter(|backup| !backup.superseded)
    }

    /// Oldest first.
    pub fn runs(&self) -> impl Iterator<Item = &Run<J>> {
        self.earlier_runs.iter().chain([&self.run])
    }
}
