//! What the commands do with a cluster. Each `gather`s an input for the planner, has the plan approved,
//! `record`s it and `run`s it. They differ only in the `end` that they name.

mod approve;
mod before;
mod done;
mod end;
mod endpoint;
mod find;
mod gather;
mod input;
mod losses;
mod observe;
mod record;
mod rescue;
mod resume;
mod run;
mod snapshot;
mod status;

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

pub use input::{AS_MAPPED, Input, Wanted};
pub use run::Ending;
pub use status::Standing;

use super::inspect::Seeds;
use super::plan::Plan;
use super::runbook::Runbook;
use crate::clients::Computer;
use crate::clients::talos::Talosconfig;
use crate::engine::Progress;
use crate::model::{Advice, Cluster, Consent, Invocation, Outcome, Stop, View};
use crate::state::{Halted, Store, StoreError};

/// The person or program that runs reip.
pub trait Console {
    /// A line that is not part of the result.
    fn say(&self, line: &str);
    /// How many addresses of a subnet have been tried.
    fn searching(&self, what: &str, done: usize, of: usize);
    fn show(&self, cluster: &Cluster, plan: &Plan<'_>) -> Result<(), Stop>;
    fn nothing_to_do(&self, why: &str) -> Outcome;
    /// Refuses without a yes. Says whether it had to wait for one.
    fn confirm(&self, question: &str) -> Result<bool, Stop>;
    /// Cancelled once the operator wants the run to stop.
    fn interrupt(&self) -> Result<CancellationToken, Stop>;
    /// A run begins, and has this folder for its log.
    fn begin(&self, folder: &Path);
    fn progress(&self, progress: Progress);
    /// Says how the run ended, where the cluster stands and what comes next.
    fn end(
        &self,
        outcome: Result<(), (Advice, Halted<Runbook>)>,
        store: &Store<Runbook>,
        view: &View,
    ) -> Outcome;
}

/// What the flags that all commands share have said.
#[derive(derive_more::Debug)]
#[debug("Context {{ state_file: {state_file:?}, .. }}")]
pub struct Context<'a> {
    pub console: &'a dyn Console,
    pub state_file: &'a Path,
    pub talosconfig: Talosconfig,
    pub computer: Computer,
    /// The operator's, which follow the cluster.
    pub kubeconfigs: Vec<PathBuf>,
    pub seeds: Seeds,
    pub consent: Consent,
    /// The longest that the operator wants to wait for anything.
    pub timeout: Duration,
    /// The flags that lead to the cluster and the state file, each with its value.
    pub connection: Vec<Vec<String>>,
    /// The state file, once this process has locked it.
    pub store: OnceCell<Store<Runbook>>,
}

impl Context<'_> {
    fn open_state(&self) -> Result<Option<&Store<Runbook>>, Stop> {
        if self.store.get().is_none() {
            match Store::open(self.state_file) {
                Ok(store) => drop(self.store.set(store)),
                Err(StoreError::Absent(_)) => {}
                Err(error) => return Err(Stop::refused(error)),
            }
        }
        Ok(self.store.get())
    }

    /// What any next command needs of this one.
    fn again(&self, consent: &Consent) -> Invocation {
        let fenced = consent.fenced.iter().cloned().collect();
        Invocation { connection: self.connection.clone(), fenced, ..Invocation::default() }
    }
}
