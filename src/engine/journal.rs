//! What a run has done. Progress is always folded from this list, never stored beside it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Attempt, Cause, Job, Memory};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Run<J: Job> {
    pub started: Timestamp,
    pub plan: J,
    pub journal: Vec<Entry<J::Action>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry<A> {
    pub at: Timestamp,
    /// Counted from 1 across all phases, as the plan prints them.
    pub step: usize,
    #[serde(flatten)]
    pub event: Event<A>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum Event<A> {
    /// Synced before the action is sent. With nothing after it, the outcome is unknown.
    Intent {
        action: A,
    },
    Acknowledged,
    /// The action may have taken effect all the same.
    Failed {
        error: String,
    },
    Done,
    /// reip gave up or asked for something, and exited.
    HandedOver {
        reason: String,
        /// Format 1 has none.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        cause: Option<Cause>,
    },
}

impl<J: Job> Run<J> {
    pub fn new(plan: J) -> Self {
        Self { started: Timestamp::now(), plan, journal: Vec::new() }
    }

    pub fn done(&self) -> BTreeSet<usize> {
        let done = self.journal.iter().filter(|entry| entry.event == Event::Done);
        done.map(|entry| entry.step).collect()
    }

    /// The first step that is not done, with its number.
    pub fn next_step(&self) -> Option<(usize, &J::Step)> {
        let done = self.done();
        (1..).zip(self.plan.steps()).find(|(number, _)| !done.contains(number))
    }

    pub fn open_steps(&self) -> impl Iterator<Item = &J::Step> {
        let done = self.done();
        (1..)
            .zip(self.plan.steps())
            .filter(move |(number, _)| !done.contains(number))
            .map(|(_, step)| step)
    }

    pub fn is_finished(&self) -> bool {
        self.next_step().is_none()
    }

    /// Why reip last exited: the reason of each step that has stopped and not gone on since.
    pub fn handed_over(&self) -> Option<String> {
        let latest =
            BTreeMap::from_iter(self.journal.iter().map(|entry| (entry.step, &entry.event)));
        let reasons = latest.values().filter_map(|event| match event {
            Event::HandedOver { reason, .. } => Some(reason.as_str()),
            Event::Intent { .. } | Event::Acknowledged | Event::Failed { .. } | Event::Done => None,
        });
        Some(Vec::from_iter(reasons).join("; ")).filter(|reasons| !reasons.is_empty())
    }

    /// Whether a step has stopped for this cause, and not gone on since.
    pub fn has_stopped_for(&self, cause: Cause) -> bool {
        let (done, steps) = (self.done(), 1..=self.plan.steps().count());
        steps
            .filter(|step| !done.contains(step))
            .any(|step| self.memory(step).stopped == Some(cause))
    }

    /// What a new invocation knows about a step.
    pub fn memory(&self, step: usize) -> Memory<J::Action> {
        let own = self.journal.iter().filter(|entry| entry.step == step);
        Memory::replay(own.map(|entry| &entry.event))
    }
}

impl<A: Clone> Memory<A> {
    /// From the events of one step, oldest first.
    pub fn replay<'a>(events: impl IntoIterator<Item = &'a Event<A>>) -> Self
    where
        A: 'a,
    {
        let mut memory = Self::default();
        for event in events {
            match event {
                Event::Intent { action } => {
                    memory.earlier.push(Attempt { action: action.clone(), acknowledged: false });
                    memory.stopped = None;
                }
                Event::Acknowledged => {
                    memory.earlier.last_mut().into_iter().for_each(|own| own.acknowledged = true);
                }
                Event::HandedOver { reason, cause } => {
                    memory.stopped = Some(cause.unwrap_or_else(|| cause_in_format_1(reason)));
                }
                Event::Failed { .. } | Event::Done => {}
            }
        }
        memory
    }
}

/// Only a task must be recognised, or the operator would be asked to do it twice.
fn cause_in_format_1(reason: &str) -> Cause {
    let tasks = ["once they are off", "make the cluster endpoint", "change the DHCP reservations"];
    if tasks.iter().any(|task| reason.starts_with(task)) { Cause::Task } else { Cause::Other }
}
