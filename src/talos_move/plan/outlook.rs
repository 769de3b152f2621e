//! What a list of steps will cost.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::survivor::Endpoint;
use super::{Finding, Options, Strategy, Target, strategy};
use crate::engine::Phase;
use crate::model::NodeName;
use crate::talos_move::inventory::Inventory;
use crate::talos_move::runbook::{ConfigStage, Step};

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
    #[error("etcd and the Kubernetes API stay up")]
    None,
    /// etcd keeps writing, but the cluster endpoint is the address of a node that reboots.
    #[error("etcd stays up, and the cluster endpoint is down for one reboot")]
    Endpoint,
    #[error("etcd and the Kubernetes API are down for one reboot")]
    OneReboot,
    #[error("etcd and the Kubernetes API are down while the machines are carried")]
    WhileCarried,
    #[error("The Kubernetes API is down until etcd is rebuilt")]
    UntilRebuilt,
}

impl Outlook {
    pub fn of(phases: &[Phase<Step>], targets: &[Target<'_>]) -> Self {
        let steps = || phases.iter().flat_map(|phase| &phase.steps);
        let members: Vec<_> =
            targets.iter().filter(|target| target.node.is_control_plane()).collect();
        let fewest_copies = members.len().saturating_sub(arrivals(steps()));
        let is_endpoint = |node| members.iter().any(|own| Endpoint::of(own, targets).is(node));
        let blinks = steps().filter(|step| step.reboots()).filter_map(Step::node).any(is_endpoint);
        let of_endpoint = if blinks { Outage::Endpoint } else { Outage::None };
        Self {
            reboots: boots(steps()),
            fewest_copies,
            outage: loss_of_quorum(phases, &members, fewest_copies).max(of_endpoint),
            first_reboot: steps()
                .position(|step| step.reboots() || matches!(step, Step::ShutDown { .. }))
                .map(|index| index + 1),
        }
    }

    pub fn copies(&self) -> String {
        match self.fewest_copies {
            1 => "etcd has only one member for part or all of this run".into(),
            members => format!("At least {members} members hold etcd's data at all times"),
        }
    }

    /// How a move can be taken back.
    pub fn undo(&self) -> String {
        let limit = self.first_reboot.map_or(String::new(), |step| {
            format!(" From step {step} on, you need console access to any node that does not come back from a reboot.")
        });
        format!("`reip rollback` works at any point.{limit}")
    }
}

fn arrivals<'a>(steps: impl Iterator<Item = &'a Step>) -> usize {
    steps.filter(|step| matches!(step, Step::Join { .. } | Step::Recover { .. })).count()
}

/// Follows the number of voters from its lowest, and looks for a phase that reboots too many.
fn loss_of_quorum(phases: &[Phase<Step>], members: &[&Target<'_>], mut voters: usize) -> Outage {
    let steps = || phases.iter().flat_map(|phase| &phase.steps);
    if steps().any(|step| matches!(step, Step::Recover { .. } | Step::Force { .. })) {
        return Outage::UntilRebuilt;
    }
    let is_voter_down = |step: &&Step| {
        let is_outside = matches!(
            step,
            Step::Join { .. } | Step::Boot { config: ConfigStage::SpareAddress, .. }
        );
        step.reboots() && !is_outside && members.iter().any(|own| Some(own.name()) == step.node())
    };
    let is_carried =
        |node: &NodeName| steps().any(|step| *step == Step::ShutDown { node: node.clone() });
    let mut outage = Outage::None;
    for phase in phases {
        let down: Vec<_> =
            phase.steps.iter().filter(is_voter_down).filter_map(Step::node).collect();
        if !down.is_empty() && down.len().min(phase.at_once) * 2 >= voters {
            let is_long = down.into_iter().any(is_carried);
            outage = outage.max(if is_long { Outage::WhileCarried } else { Outage::OneReboot });
        }
        voters += arrivals(phase.steps.iter());
    }
    outage
}

/// A carried node that rejoins boots twice: with etcd stopped, and then to join.
pub fn boots<'a>(steps: impl Iterator<Item = &'a Step>) -> usize {
    let mut carried = BTreeSet::new();
    let cost = |step: &'a Step| {
        carried.extend(step.node().filter(|_| matches!(step, Step::ShutDown { .. })));
        let is_twice = matches!(step, Step::Force { .. })
            || matches!(step, Step::Join { node } if carried.contains(node));
        usize::from(step.reboots() || matches!(step, Step::Hold { .. })) + usize::from(is_twice)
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
        let outlook = drafted.map(|(draft, _)| Outlook::of(draft.phases(), targets));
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
        ranked.min_by_key(|(outlook, _)| (Reverse(outlook.fewest_copies), outlook.outage))
    {
        best.is_recommended = true;
    }
    choices
}
