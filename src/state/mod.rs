//! The state file and the private folder beside it.

mod backup;
mod disk;
mod executor;
mod scratch;
pub mod snapshot;
mod store;
pub(crate) mod user_file;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

pub use backup::{Backup, SetAside};
pub use disk::{free_bytes, replace};
pub(crate) use executor::Executor;
pub use executor::{Driver, Halted};
pub use scratch::{is_scratch, scratch, sweep};
pub use store::{Store, StoreError, folder_for, peek, read_config, stamp};

use crate::engine::{Job, Run};
use crate::model::{Cluster, Consent, Digest, Mark, Position};

/// Everything needed to go on, and no secret.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct State<J: Job> {
    pub cluster: Cluster,
    pub mapping: MappingRecord,
    pub consent: Consent,
    /// The turn of the last mark that it put on the cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turn: Option<u64>,
    /// Oldest first.
    pub backups: Vec<Backup>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub set_aside: Vec<SetAside>,
    /// The steps of the run no longer fit the cluster, so the rest has to be planned again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_new_plan: bool,
    /// A recovery has left the nodes where they were, so the move before it is still to be finished.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_postponed: bool,
    /// Its move took over from one whose state file was lost, and so never saw the original configs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub began_midway: bool,
    /// What a rescue cannot repair, and has left to the operator.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub left_open: Option<String>,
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
            turn: None,
            needs_new_plan: false,
            is_postponed: false,
            began_midway: false,
            left_open: None,
            set_aside: Vec::new(),
            backups: Vec::new(),
            earlier_runs: Vec::new(),
            run: Run::new(job),
        }
    }

    /// Ends the current run, finished or not, and begins another.
    pub fn take_over(&mut self, job: J) {
        self.needs_new_plan = false;
        let (mut run, second) = (Run::new(job), SignedDuration::from_secs(1));
        // The copies of the operator's files are named after that second.
        run.started =
            run.started.max(self.run.started.saturating_add(second).unwrap_or(run.started));
        self.earlier_runs.push(std::mem::replace(&mut self.run, run));
    }

    /// Tells this state file, and its copies, from any other.
    pub fn begun(&self) -> Timestamp {
        self.earlier_runs.first().unwrap_or(&self.run).started
    }

    pub fn position(&self) -> Position {
        Position { earlier_runs: self.earlier_runs.len(), steps_done: self.run.done().len() }
    }

    /// Whether the mark shows that a copy of this state has gone further, or that another run has
    /// come since.
    pub fn is_behind(&self, mark: &Mark) -> bool {
        if mark.begun == self.begun() {
            mark.position > self.position()
        } else {
            Some(mark.turn) > self.turn
        }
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
