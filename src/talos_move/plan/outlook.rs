//! What a list of steps will cost.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::survivor::Endpoint;
use super::{Finding, Options, Request, Strategy, Target, strategy};
use crate::engine::Phase;
use crate::model::{NodeName, count, list};
use crate::talos_move::runbook::{ConfigStage, Step};

pub const USUAL_BOOT: Duration = Duration::from_secs(180);
/// As measured on Talos 1.13, with a small database.
const JOIN: Duration = Duration::from_secs(30);
const STEP: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outlook {
    pub reboots: usize,
    /// The nodes that reboot at the same time in a scale-down.
    #[serde(default)]
    pub at_once: Vec<NodeName>,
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
            at_once: steps()
                .filter(|step| matches!(step, Step::StartReboot { .. }))
                .filter_map(Step::node)
                .cloned()
                .collect(),
            fewest_copies,
            outage: loss_of_quorum(phases, &members, fewest_copies).max(of_endpoint),
            first_reboot: steps()
                .position(|step| {
                    step.reboots()
                        || matches!(step, Step::ShutDown { .. } | Step::StartReboot { .. })
                })
                .map(|index| index + 1),
        }
    }

    pub fn reboots_in_words(&self) -> String {
        match &self.at_once[..] {
            [] => self.reboots.to_string(),
            nodes => format!("{}, of which {} go at the same time", self.reboots, list(nodes)),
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
        let cost = match (self.reboots, self.fewest_copies) {
            (0, _) => "It needs no reboot.".into(),
            (reboots, 1) => format!(
                "After the last step it costs as much as the move: {}, and etcd on one member.",
                count(reboots, "reboot")
            ),
            (reboots, members) => format!(
                "After the last step it costs as much as the move: {}, and etcd never on fewer than {members} members. If a \
                 member is down by then, it must shrink etcd, and says so first.",
                count(reboots, "reboot")
            ),
        };
        format!("`reip rollback` works at any step, if the nodes answer. {cost}{limit}")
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
            Step::Join { .. }
                | Step::Boot {
                    config: ConfigStage::SpareAddress | ConfigStage::MovedEtcdStopped,
                    ..
                }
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

pub fn boots<'a>(steps: impl Iterator<Item = &'a Step>) -> usize {
    let mut waiting = BTreeSet::new();
    steps.map(|step| cost(step, &mut waiting)).sum()
}

/// How many boots a step takes. `waiting` are the nodes that need none to start their etcd.
fn cost<'a>(step: &'a Step, waiting: &mut BTreeSet<&'a NodeName>) -> usize {
    match step {
        Step::Boot { node, config: ConfigStage::MovedEtcdStopped } => {
            usize::from(waiting.insert(node))
        }
        Step::Join { node } | Step::Recover { node } => usize::from(!waiting.remove(node)),
        Step::Hold { .. } => 1,
        // The restart that follows only waits for the second.
        Step::Force { node } => usize::from(waiting.insert(node)) * 2,
        Step::Restart { node, .. } if waiting.remove(node) => 0,
        _ => usize::from(step.reboots()),
    }
}

/// Without the operator's turns, and without waiting for pods.
pub fn duration(phases: &[Phase<Step>], boot: Duration) -> Duration {
    let (mut now, mut back) = (Duration::ZERO, BTreeMap::new());
    let mut waiting = BTreeSet::new();
    for phase in phases {
        for round in phase.steps.chunks(phase.at_once.max(1)) {
            let mut end = |step| {
                let reboots = boot.saturating_mul(cost(step, &mut waiting) as u32);
                let booted = match (step, step.node()) {
                    (Step::StartReboot { .. }, node) => {
                        back.insert(node, now.saturating_add(boot));
                        now
                    }
                    (_, node) if step.reboots() => {
                        back.remove(&node).unwrap_or(now.saturating_add(reboots))
                    }
                    _ => now.saturating_add(reboots),
                };
                booted.max(now).saturating_add(if matches!(step, Step::Join { .. }) {
                    JOIN
                } else {
                    STEP
                })
            };
            now = round.iter().map(&mut end).max().unwrap_or(now);
        }
    }
    now
}

/// How one strategy would do on this cluster.
#[derive(Clone, Debug)]
pub struct Choice {
    pub strategy: Strategy,
    pub outlook: Result<Outlook, Box<Finding>>,
    pub is_recommended: bool,
}

/// Empty where no member moves, since all strategies then come to the same.
pub(super) fn compare(request: &Request<'_>, targets: &[Target<'_>]) -> Vec<Choice> {
    let members = || targets.iter().filter(|target| target.node.is_control_plane());
    if members().all(Target::is_member_in_place) {
        return Vec::new();
    }
    let choice = |strategy| {
        let drafted = strategy::draft(request, None, targets, strategy);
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
    let Options { strategy, carry, may_choose_strategy, .. } = request.options;
    let usual = if carry && may_choose_strategy { Strategy::Together } else { strategy };
    let ranked = advisable.filter_map(|choice| Some((choice.outlook.clone().ok()?, choice)));
    if let Some((_, best)) = ranked.min_by_key(|(outlook, choice)| {
        (Reverse(outlook.fewest_copies), outlook.outage, choice.strategy != usual)
    }) {
        best.is_recommended = true;
    }
    choices
}
