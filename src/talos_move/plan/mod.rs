//! From an inventory and a mapping to a plan: findings plus steps. Nothing here does I/O.

mod draft;
mod finding;
mod kubernetes;
mod outlook;
mod preflight;
pub mod recovery;
mod saved;
mod stages;
mod strategy;
mod survivor;
mod target;
mod uses;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use finding::{Finding, Unfit, Unsuited};
pub use outlook::{Choice, Outage, Outlook, USUAL_BOOT, boots, duration};
pub use saved::{Saved, SavedError};
pub use stages::with_static_address;
pub use target::{Pin, Target};
pub use uses::{Use, Uses, rest_of};

use super::inventory::Inventory;
pub use super::runbook::Strategy;
use super::runbook::{ConfigStage, Purpose, Runbook};
use crate::config::MachineConfig;
use crate::mapping::Mapping;
use crate::model::{NodeName, Severity};

#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub inventory: &'a Inventory,
    pub mapping: &'a Mapping,
    /// The text of the mapping's patches, by node.
    pub patches: &'a BTreeMap<String, String>,
    pub options: Options,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    pub strategy: Strategy,
    /// The operator has named no strategy, so the planner may take a better one. A saved plan has its own.
    #[serde(skip)]
    pub may_choose_strategy: bool,
    /// The machines must be moved by hand.
    pub carry: bool,
    /// How many workers may reboot at once, after the first.
    pub parallel: usize,
    /// How many workers may fail before no further one is begun.
    pub failures: usize,
    /// A free address through which nodes can trade places.
    pub spare: Option<IpAddr>,
    /// Evict a node's pods before a reboot that the rest of the cluster lives through.
    pub drain: bool,
    /// The operator knows that Ceph monitors get new addresses.
    pub move_ceph_monitors: bool,
    /// Go on although Kubernetes does not answer.
    pub without_kubernetes: bool,
    /// Go on although the cluster has the mark of an unfinished run.
    pub take_over: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            strategy: Strategy::default(),
            may_choose_strategy: false,
            carry: false,
            parallel: 1,
            failures: 0,
            spare: None,
            drain: true,
            move_ceph_monitors: false,
            without_kubernetes: false,
            take_over: false,
        }
    }
}

#[derive(Debug)]
pub struct Plan<'a> {
    pub purpose: Purpose,
    pub options: Options,
    /// What a rescue found wrong.
    pub symptoms: Vec<recovery::Symptom>,
    /// The node whose etcd data a rescue takes for the real one.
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
}

/// A runbook and the configs that it names.
#[derive(Clone, Debug)]
pub struct Work {
    pub runbook: Runbook,
    pub configs: BTreeMap<(NodeName, ConfigStage), MachineConfig>,
    /// Why it takes the way that it does.
    pub notes: Vec<Finding>,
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
        }
    }

    fn adopt(&mut self, work: Result<Work, Box<Finding>>) {
        match work {
            Ok(work) => {
                self.add(work.notes.clone());
                self.work = Some(work);
            }
            Err(finding) => self.add([*finding]),
        }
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

    pub fn add(&mut self, findings: impl IntoIterator<Item = Finding>) {
        for finding in findings {
            if !self.findings.contains(&finding) {
                self.findings.push(finding);
            }
        }
        self.findings.sort_by_key(Finding::severity);
    }
}

/// Machines that are carried go `together` where they can, since scale-down ships the data on one disk.
pub fn plan(request: Request<'_>) -> Plan<'_> {
    let with = |strategy| {
        let options = Options { strategy, may_choose_strategy: false, ..request.options };
        as_given(Request { options, ..request })
    };
    if !(request.options.carry && request.options.may_choose_strategy) {
        return with(request.options.strategy);
    }
    let together = with(Strategy::Together);
    // There is no choice where no member moves.
    if together.choices.is_empty() {
        return with(Strategy::ScaleDown);
    }
    if together.blockers() == 0 {
        return together;
    }
    let mut shrinking = with(Strategy::ScaleDown);
    match together.findings.first().filter(|_| shrinking.blockers() == 0) {
        Some(objection) => shrinking.add([Finding::ScalesDown { why: objection.to_string() }]),
        None => return together,
    }
    shrinking
}

fn as_given(request: Request<'_>) -> Plan<'_> {
    let mut plan = Plan::new(Purpose::Move, request.options);
    plan.add(preflight::before(&request));

    let (mut targets, unwritable) = Target::all(request.inventory, &request);
    // A collision across the cluster has been named once, and need not be again for each config.
    let is_explained = plan.findings.iter().any(Finding::is_collision);
    let is_whole = unwritable.is_empty();
    plan.add(unwritable.into_iter().filter(|_| !is_explained));

    if is_whole
        && (targets.iter().any(Target::changes_anything) || kubernetes::lags(request.inventory))
    {
        plan.add(preflight::after(&request, &targets));
        plan.choices = outlook::compare(request.inventory, &targets, request.options);
        survivor::lead_joiners(&mut targets, request.options);
        plan.adopt(strategy::work(Purpose::Move, request.inventory, &targets, request.options));
    }
    plan.targets = targets;
    plan.involve_kubernetes(request.inventory, None);
    plan
}
