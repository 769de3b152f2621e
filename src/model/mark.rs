//! What a run writes on the cluster itself, so that others see it without its state file.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::NodeName;

/// Kept under a user key of each control plane's META partition. Of several, the newest counts.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Mark {
    /// When its state file was begun, which all copies of that file share.
    pub begun: Timestamp,
    /// Goes up by one with each reip that takes the cluster.
    pub turn: u64,
    /// A random number that stands for that process.
    pub holder: u32,
    pub position: Position,
    pub activity: Activity,
    /// Such as "move".
    pub purpose: String,
    pub computer: String,
    pub state_file: String,
    pub updated: Timestamp,
    /// Another reip wants to know whether the holder is alive. The holder answers by clearing this.
    #[serde(default)]
    pub is_asked: bool,
    /// Where each was and where it was to go, for whoever has lost the state file.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub control_planes: BTreeMap<NodeName, BTreeSet<IpAddr>>,
}

/// How far a state file has come.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Position {
    pub earlier_runs: usize,
    pub steps_done: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Activity {
    /// Or killed.
    Running,
    Stopped,
    Finished,
}

impl Mark {
    pub fn newest(marks: impl IntoIterator<Item = Self>) -> Option<Self> {
        marks.into_iter().max_by_key(|mark| (mark.rank(), mark.position, mark.activity))
    }

    /// META has no compare-and-swap, so two may take the same turn. The greater number then wins.
    pub fn rank(&self) -> (u64, u32) {
        (self.turn, self.holder)
    }

    /// Whether its holder has come later than the other's, or further with the same state file.
    pub fn overtakes(&self, other: &Self) -> bool {
        let is_further = self.begun == other.begun && self.position > other.position;
        self.holder != other.holder && (self.rank() > other.rank() || is_further)
    }

    /// Whether its run has changed the cluster and not come to an end.
    pub fn is_midway(&self) -> bool {
        self.activity != Activity::Finished && self.position > Position::default()
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { purpose, computer, state_file, updated, .. } = self;
        let step = self.position.steps_done.saturating_add(1);
        let how = match self.activity {
            Activity::Running => format!("was at step {step}"),
            Activity::Stopped => format!("stopped at step {step}"),
            Activity::Finished => "finished".into(),
        };
        let text = format!("a {purpose} from {state_file} on {computer} {how} at {updated:.0}");
        // The words come from a node.
        f.write_str(&text.replace(char::is_control, " "))
    }
}
