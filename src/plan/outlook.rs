//! What a list of steps will cost.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Finding, Options, Strategy, Target, strategy};
use crate::cluster::{Inventory, NodeName};
use crate::job::Phase;
use crate::runbook::Step;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outlook {
    pub reboots: usize,
    /// The fewest members that hold the data at any time.
    pub fewest_copies: usize,
    pub outage: Outage,
    /// The first step after which going back may need a console.
    pub first_reboot: Option<usize>,
}

/// How long etcd, and with it the Kubernetes API, takes no writes.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, thiserror::Error,
)]
#[serde(rename_all = "kebab-case")]
pub enum Outage {
    #[error("none")]
    None,
    #[error("one reboot")]
    OneReboot,
    #[error("while the machines are carried")]
    WhileCarried,
    #[error("until etcd is rebuilt")]
    UntilRebuilt,
}

impl Outlook {
    pub fn of(phases: &[Phase<Step>], survivor: &NodeName, members: usize) -> Self {
        let steps = || phases.iter().flat_map(|phase| &phase.steps);
        let fewest_copies = members.saturating_sub(
            steps().filter(|step| matches!(step, Step::Join { .. } | Step::Recover { .. })).count(),
        );
        let outage = |step: &Step| match step {
            Step::Recover { .. } => Outage::UntilRebuilt,
            _ if step.node() != Some(survivor) => Outage::None,
            Step::ShutDown { .. } => Outage::WhileCarried,
            Step::Restart { .. } if fewest_copies > 2 => Outage::None,
            _ if step.reboots() => Outage::OneReboot,
            _ => Outage::None,
        };
        Self {
            reboots: boots(steps()),
            fewest_copies,
            outage: steps().map(outage).max().unwrap_or(Outage::None),
            first_reboot: steps()
                .position(|step| step.reboots() || matches!(step, Step::ShutDown { .. }))
                .map(|index| index + 1),
        }
    }

    /// How a move can be taken back.
    pub fn undo(&self) -> String {
        let limit = self.first_reboot.map_or(String::new(), |step| {
            format!("; from step {step} on, a node that does not come back needs a console")
        });
        format!("`reip rollback` works at any point{limit}")
    }
}

/// A carried node that rejoins boots twice: parked, and then to join.
pub fn boots<'a>(steps: impl Iterator<Item = &'a Step>) -> usize {
    let mut carried = BTreeSet::new();
    let cost = |step: &'a Step| match step {
        Step::ShutDown { node } => {
            carried.insert(node);
            0
        }
        Step::Join { node } if carried.contains(node) => 2,
        _ => step.reboots().into(),
    };
    steps.map(cost).sum()
}

/// How one strategy would do on this cluster.
#[derive(Clone, Debug)]
pub struct Choice {
    pub strategy: Strategy,
    pub outlook: Result<Outlook, Box<Finding>>,
    pub is_recommended: bool,
}

/// Empty where no member moves, since all strategies then come to the same.
pub(super) fn compare(
    inventory: &Inventory,
    targets: &[Target<'_>],
    options: Options,
) -> Vec<Choice> {
    let members = || targets.iter().filter(|target| target.node.is_control_plane());
    if members().all(Target::is_member_in_place) {
        return Vec::new();
    }
    let choice = |strategy| {
        let drafted = strategy::draft(inventory, targets, Options { strategy, ..options });
        let outlook = drafted.map(|(draft, survivor)| {
            Outlook::of(draft.phases(), survivor.name(), members().count())
        });
        Choice { strategy, outlook, is_recommended: false }
    };
    let mut choices =
        Vec::from([Strategy::ScaleDown, Strategy::Rolling, Strategy::Together].map(choice));

    // Whether two subnets are routed shows only in trying, so rolling is advised within one alone.
    let is_one_subnet = members()
        .all(|member| member.renumbered.iter().all(|(old, new)| old.contains(&new.addr())));
    let advisable =
        choices.iter_mut().filter(|choice| choice.strategy != Strategy::Rolling || is_one_subnet);
    let ranked = advisable.filter_map(|choice| Some((choice.outlook.clone().ok()?, choice)));
    if let Some((_, best)) =
        ranked.min_by_key(|(outlook, _)| (outlook.outage, std::cmp::Reverse(outlook.fewest_copies)))
    {
        best.is_recommended = true;
    }
    choices
}
