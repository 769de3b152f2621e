//! What a run has done. Progress is always folded from this list, never stored beside it.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::job::{Attempt, Job, Memory};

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

    pub fn is_finished(&self) -> bool {
        self.next_step().is_none()
    }

    /// Why reip last exited, if that is still where the run stands.
    pub fn handed_over(&self) -> Option<&str> {
        match &self.journal.last()?.event {
            Event::HandedOver { reason } => Some(reason),
            _ => None,
        }
    }

    /// What a new invocation knows about a step.
    pub fn memory(&self, step: usize) -> Memory<J::Action> {
        let mut memory = Memory::default();
        for entry in self.journal.iter().filter(|entry| entry.step == step) {
            match &entry.event {
                Event::Intent { action } => {
                    memory.earlier.push(Attempt { action: action.clone(), acknowledged: false });
                    memory.handed_over = false;
                }
                Event::Acknowledged => {
                    if let Some(attempt) = memory.earlier.last_mut() {
                        attempt.acknowledged = true;
                    }
                }
                Event::HandedOver { .. } => memory.handed_over = true,
                Event::Failed { .. } | Event::Done => {}
            }
        }
        memory
    }
}
