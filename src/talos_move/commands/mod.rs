//! What each command does with a cluster: what it looks at, when it refuses, and what it runs.

mod apply;
mod before;
mod done;
mod find;
mod losses;
mod recovery;
mod rescue;
mod restore;
mod resume;
mod rollback;
mod run;
mod status;

use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

pub use apply::{AS_MAPPED, Input, Wanted};
pub use recovery::open_if_present;
pub use rescue::RescueOptions;
pub use restore::Occasion;
pub use run::Ending;
pub use status::Standing;

use super::inspect::Seeds;
use super::plan::Plan;
use super::runbook::Runbook;
use crate::clients::Computer;
use crate::clients::talos::Talosconfig;
use crate::engine::Progress;
use crate::model::{Cluster, Consent, Outcome, Stop, View};
use crate::state::{Halted, Store};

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
        outcome: Result<(), Halted<Runbook>>,
        store: &Store<Runbook>,
        view: &View,
    ) -> Outcome;
}

/// What the flags that all commands share have said.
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
}

impl std::fmt::Debug for Context<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Context").field("state_file", &self.state_file).finish_non_exhaustive()
    }
}
