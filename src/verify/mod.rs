//! Proves that a run reached its end state and lost nothing.

mod checks;
mod evidence;
pub mod kubernetes;

use serde::{Deserialize, Serialize};

use crate::runbook::Runbook;
use crate::state::Store;
use crate::survey::Fleet;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Check {
    pub claim: &'static str,
    pub outcome: Outcome,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Passed,
    /// reip lacked the means to check.
    Unproven,
    Failed,
}

pub async fn run(store: &Store<Runbook>, fleet: &Fleet) -> Vec<Check> {
    let (nodes, kubernetes) = tokio::join!(nodes(store, fleet), kubernetes::run(store, fleet));
    [nodes, kubernetes].concat()
}

/// The checks of the machines and of etcd.
pub async fn nodes(store: &Store<Runbook>, fleet: &Fleet) -> Vec<Check> {
    let book = store.state().run.plan.clone();
    checks::all(&book, &evidence::gather(store, &book, fleet).await)
}
