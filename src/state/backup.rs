//! Copies of etcd's data: in the folder beside the state file, and on the nodes.

use std::path::PathBuf;

use derive_more::Display;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::NodeName;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backup {
    /// Relative to the folder.
    pub file: PathBuf,
    /// `None` for a snapshot that was restored.
    pub node: Option<NodeName>,
    /// When its data was current, if that is known.
    pub taken: Option<Timestamp>,
    pub revision: i64,
    pub keys: u64,
    /// It belongs to a history that a restore or a rescue has left, so the cluster need not hold
    /// its keys.
    pub superseded: bool,
}

/// Data that a node had before it joined anew. It stays there until the operator deletes it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[display("{node} keeps its old etcd data in {folder}")]
pub struct SetAside {
    pub node: NodeName,
    pub folder: String,
    /// The cluster is proved to have every write in it.
    #[serde(default)]
    pub is_held: bool,
}

impl SetAside {
    pub fn how_to_delete(&self) -> Option<String> {
        let Self { node, folder, is_held } = self;
        is_held.then(|| {
            format!(
                "kubectl -n kube-system debug node/{node} --profile=sysadmin --image=busybox -- rm -r /host{folder}"
            )
        })
    }
}
