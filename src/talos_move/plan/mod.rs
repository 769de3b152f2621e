//! From what the nodes hold to any destination: findings plus steps. Nothing here does I/O.

mod destination;
mod diagnosis;
mod draft;
mod endpoint;
mod finding;
mod inherited;
mod kubernetes;
mod outlook;
mod patches;
mod planner;
mod preflight;
mod request;
mod saved;
mod stages;
mod strategy;
mod survivor;
mod target;
mod uses;

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

pub use destination::{End, Proposal, proposals};
pub use diagnosis::{EtcdCopy, Symptom, restore_names};
pub use endpoint::NewEndpoint;
pub use finding::{Finding, NoVlan, Unfit, Unsuited};
pub use inherited::with_static_address;
pub use outlook::{Choice, Outage, Outlook, USUAL_BOOT, boots, duration};
pub use planner::plan;
pub use request::{Options, Order, Recovery, Request};
pub use saved::{Saved, SavedError};
pub use target::{Pin, Target};
pub use uses::{Use, Uses, rest_of};

pub use super::runbook::Strategy;
use super::runbook::{ConfigStage, Purpose, Runbook};
use crate::config::MachineConfig;
use crate::model::{Advice, Invocation, Loss, NodeName, Severity};

#[derive(Debug)]
pub struct Plan<'a> {
    pub purpose: Purpose,
    pub options: Options,
    /// What a recovery found wrong.
    pub symptoms: Vec<Symptom>,
    /// The node whose etcd data a recovery takes for the real one.
    pub data_from: Option<NodeName>,
    /// How each strategy would do.
    pub choices: Vec<Choice>,
    /// Blockers first.
    pub findings: Vec<Finding>,
    pub targets: Vec<Target<'a>>,
    /// `None` if there is nothing to do, or no way to do it.
    pub work: Option<Work>,
    /// Set for a plan that is being saved, or that was.
    pub digest: Option<String>,
    /// How long the operator expects a reboot to take.
    pub boot_time: Duration,
    pub invocation: Invocation,
}

/// A runbook and the configs that it names.
#[derive(Clone, Debug)]
pub struct Work {
    pub runbook: Runbook,
    pub configs: BTreeMap<(NodeName, ConfigStage), MachineConfig>,
}

impl Work {
    pub fn configs(&self) -> impl Iterator<Item = (&NodeName, &MachineConfig)> {
        self.configs.iter().map(|((node, _), config)| (node, config))
    }

    pub fn configs_of(
        &self,
        node: &NodeName,
    ) -> impl DoubleEndedIterator<Item = &MachineConfig> + use<'_> {
        let stages = (node.clone(), ConfigStage::Original)..=(node.clone(), ConfigStage::Final);
        self.configs.range(stages).map(|(_, config)| config)
    }
}

impl Plan<'_> {
    fn new(purpose: Purpose, options: Options) -> Self {
        Self {
            purpose,
            options,
            symptoms: Vec::new(),
            data_from: None,
            choices: Vec::new(),
            findings: Vec::new(),
            targets: Vec::new(),
            work: None,
            digest: None,
            boot_time: USUAL_BOOT,
            invocation: Invocation::default(),
        }
    }

    /// What to do about a finding, in commands that run as they stand.
    pub fn fix(&self, finding: &Finding) -> Advice {
        self.invocation.complete(finding.fix())
    }

    pub fn blockers(&self) -> usize {
        self.findings.iter().filter(|finding| finding.severity() == Severity::Blocker).count()
    }

    /// The nodes that the operator has yet to declare switched off.
    pub fn unfenced(&self) -> impl Iterator<Item = &NodeName> {
        self.findings.iter().filter_map(|finding| match finding {
            Finding::Unfenced { node, .. } => Some(node),
            _ => None,
        })
    }

    /// What the operator gives up with a yes.
    pub fn losses(&self) -> Vec<Loss> {
        let loss = |own: &Finding| {
            if let Finding::Drops { loss, .. } = own { Some(loss.clone()) } else { None }
        };
        self.findings.iter().filter_map(loss).collect()
    }

    pub fn add(&mut self, findings: impl IntoIterator<Item = Finding>) {
        self.findings.extend(findings);
        // There may be one for each of thousands of nodes.
        let mut seen = HashSet::new();
        self.findings.retain(|finding| seen.insert(format!("{finding:?}")));
        self.findings.sort_by_cached_key(Finding::severity);
    }
}
