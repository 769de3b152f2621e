//! A copy of etcd's data in the folder beside the state file.

use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::cluster::NodeName;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backup {
    /// Relative to the folder.
    pub file: PathBuf,
    /// `None` for a snapshot that was restored.
    pub node: Option<NodeName>,
    pub taken: Timestamp,
    pub revision: i64,
    pub keys: u64,
    /// It belongs to a history that a restore or a rescue has left, so the cluster need not hold
    /// its keys.
    pub superseded: bool,
}
