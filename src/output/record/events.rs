//! What a report reads of the `--json` events. Unknown events and fields are passed over, so a
//! transcript from another release still gives a report.

use std::net::IpAddr;
use std::path::PathBuf;

use ipnet::IpNet;
use jiff::Timestamp;
use serde::Deserialize;

use crate::config::Role;
use crate::model::check::Outcome;
use crate::model::{Cluster, Id, NodeName, Severity};
use crate::output::plan::Estimate;
use crate::talos_move::plan::{Outlook, Pin};
use crate::talos_move::runbook::Purpose;

#[derive(Debug, Deserialize)]
pub struct Line {
    pub at: Timestamp,
    #[serde(flatten)]
    pub event: Event,
}

#[derive(Debug, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum Event {
    Plan(Box<Plan>),
    Phase {
        title: String,
    },
    Step {
        step: usize,
        title: String,
    },
    Done {
        step: usize,
    },
    Halted {
        step: usize,
    },
    Voters {
        voters: Vec<NodeName>,
    },
    Note {
        text: String,
    },
    Check(Check),
    Finished {
        status: Status,
    },
    Stopped {
        exit: u8,
        reason: String,
        advice: String,
        status: Status,
    },
    /// A look from outside the run.
    Status {
        status: Status,
    },
    #[serde(other)]
    Other,
}

#[derive(Debug, Deserialize)]
pub struct Plan {
    pub cluster: Cluster,
    pub purpose: Purpose,
    pub subject: Option<String>,
    pub digest: Option<String>,
    pub estimate: Option<Estimate>,
    pub strategy: String,
    pub carry: bool,
    pub ready: bool,
    pub nodes: Vec<PlannedNode>,
    #[serde(default)]
    pub objects: Vec<PlannedObject>,
    pub steps: Vec<PlannedStep>,
    pub outlook: Option<Outlook>,
    pub manual: Vec<String>,
    pub diagnosis: Vec<Symptom>,
    pub findings: Vec<Finding>,
}

#[derive(Debug, Deserialize)]
pub struct PlannedObject {
    #[serde(flatten)]
    pub object: Id,
    pub diff: String,
}

#[derive(Debug, Deserialize)]
pub struct PlannedNode {
    pub name: NodeName,
    pub control_plane: bool,
    pub from: Vec<IpNet>,
    pub to: Vec<IpNet>,
    pub dns: Option<[Vec<String>; 2]>,
    pub ntp: Option<[Vec<String>; 2]>,
    pub etcd: Option<String>,
    pub reboots: usize,
    pub changes: Vec<Change>,
    pub pins: Vec<Pin>,
    pub diff: String,
}

#[derive(Debug, Deserialize)]
pub struct Change {
    pub role: Role,
    pub old: String,
    pub new: String,
    pub assumed: bool,
}

#[derive(Debug, Deserialize)]
pub struct PlannedStep {
    pub number: usize,
    pub phase: String,
    pub title: String,
}

#[derive(Debug, Deserialize)]
pub struct Symptom {
    pub text: String,
}

#[derive(Debug, Deserialize)]
pub struct Finding {
    pub severity: Severity,
    pub reason: String,
    #[serde(default)]
    pub details: Vec<String>,
    #[serde(rename = "mend")]
    pub fix: String,
}

#[derive(Debug, Deserialize)]
pub struct Check {
    pub claim: String,
    pub outcome: Outcome,
    pub detail: String,
}

#[derive(Debug, Deserialize)]
pub struct Status {
    pub cluster: Cluster,
    pub purpose: Purpose,
    pub finished: bool,
    pub steps: usize,
    pub steps_done: usize,
    pub nodes: Vec<SeenNode>,
    pub quorum: bool,
    pub copies: Vec<NodeName>,
    pub snapshot: Option<Snapshot>,
}

#[derive(Debug, Deserialize)]
pub struct SeenNode {
    pub name: NodeName,
    pub addresses: Vec<IpAddr>,
    pub config: Option<String>,
    pub state: String,
}

#[derive(Debug, Deserialize)]
pub struct Snapshot {
    pub file: PathBuf,
    pub taken: Option<Timestamp>,
    pub keys: u64,
}
