//! The one executor: it looks, writes down its intent, acts, and looks again.

mod progress;
mod pursue;

use std::cell::Cell;
use std::time::Duration;

use futures::StreamExt;
use tokio_util::sync::CancellationToken;

pub use progress::Progress;

use crate::job::{Cause, Job, Memory, Obstacle, Verdict};
use crate::state::{Event, Store, StoreError};

/// A job's eyes and hands.
#[expect(async_fn_in_trait, reason = "the executor runs on one task, so nothing needs to be Send")]
pub trait Driver<J: Job> {
    /// Looks at the world afresh and says what the step needs.
    async fn decide(
        &self,
        step: &J::Step,
        memory: &Memory<J::Action>,
    ) -> Verdict<J::Action, J::Obstacle>;

    async fn perform(&self, action: &J::Action) -> Result<(), Failure>;
}

#[derive(Debug)]
pub struct Failure {
    pub error: anyhow::Error,
    /// Whether to look again and perhaps retry.
    pub is_transient: bool,
    /// What the operator can do, if there is more to say than "mend it and resume".
    pub advice: Option<String>,
}

impl Failure {
    pub fn transient(error: impl Into<anyhow::Error>) -> Self {
        Self { error: error.into(), is_transient: true, advice: None }
    }

    pub fn fatal(error: impl Into<anyhow::Error>) -> Self {
        Self { error: error.into(), is_transient: false, advice: None }
    }

    pub fn advising(self, advice: impl Into<String>) -> Self {
        Self { advice: Some(advice.into()), ..self }
    }
}

/// Why a run ended before its last step.
#[derive(Debug, thiserror::Error)]
pub enum Halt<J: Job> {
    #[error("{0}")]
    Asked(J::Obstacle),
    #[error("{0}")]
    Blocked(J::Obstacle),
    #[error("gave up after {}s of waiting for {obstacle}", .after.as_secs())]
    TimedOut { obstacle: J::Obstacle, after: Duration },
    #[error("{action} failed: {:#}", .failure.error)]
    Failed { action: J::Action, failure: Failure },
    #[error("{0} keeps having no effect")]
    NoEffect(J::Action),
    #[error("interrupted at a safe point")]
    Interrupted,
    #[error("stopped, because nothing is done that is not written down first: {0}")]
    Unrecorded(#[from] StoreError),
}

impl<J: Job> Halt<J> {
    fn cause(&self) -> Cause {
        match self {
            Self::Asked(obstacle) | Self::Blocked(obstacle) | Self::TimedOut { obstacle, .. } => {
                obstacle.cause()
            }
            Self::Failed { .. } | Self::NoEffect(_) | Self::Interrupted | Self::Unrecorded(_) => {
                Cause::Other
            }
        }
    }

    /// Whether reip could not go on, rather than was told to stop or has a question.
    pub fn has_given_up(&self) -> bool {
        match self {
            Self::Blocked(_) | Self::TimedOut { .. } | Self::Failed { .. } | Self::NoEffect(_) => {
                true
            }
            Self::Asked(_) | Self::Interrupted | Self::Unrecorded(_) => false,
        }
    }

    pub fn advice(&self) -> String {
        match self {
            Self::Asked(obstacle) | Self::Blocked(obstacle) | Self::TimedOut { obstacle, .. } => {
                obstacle.advice()
            }
            Self::Failed { failure: Failure { advice: Some(advice), .. }, .. } => advice.clone(),
            Self::Failed { .. } | Self::NoEffect(_) => {
                "Fix this and run `reip resume`, or go back with `reip rollback`.".into()
            }
            Self::Interrupted => {
                "Run `reip resume` to go on, or `reip rollback` to go back.".into()
            }
            Self::Unrecorded(_) => {
                "Make room beside the state file, then run `reip resume`.".into()
            }
        }
    }
}

pub struct Executor<'a, J: Job, D> {
    pub store: &'a Store<J>,
    pub driver: &'a D,
    pub report: &'a dyn Fn(Progress),
    /// Once cancelled, the run ends before its next action.
    pub interrupt: CancellationToken,
    /// The longest that a step waits without acting.
    pub timeout: Duration,
}

impl<J: Job, D> std::fmt::Debug for Executor<'_, J, D> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Executor").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}

impl<J: Job, D: Driver<J>> Executor<'_, J, D> {
    /// Runs every step that the journal does not show as done.
    pub async fn run(&self) -> Result<(), Halt<J>> {
        let (job, done) = {
            let run = &self.store.state().run;
            (run.plan.clone(), run.done())
        };
        let mut numbers = 1..;
        for phase in job.phases() {
            let numbered = phase.steps.iter().zip(&mut numbers);
            let open: Vec<_> = numbered.filter(|(_, number)| !done.contains(number)).collect();
            if open.is_empty() {
                continue;
            }
            (self.report)(Progress::Phase { title: phase.title.clone() });

            // Past the budget no further step begins, but those under way come to their own end.
            let halted = Cell::new(0);
            let halts = futures::stream::iter(open)
                .take_while(|_| std::future::ready(halted.get() <= phase.failures))
                .map(|(step, number)| self.step(number, step))
                .buffer_unordered(phase.at_once.max(1))
                .filter_map(|result| std::future::ready(result.err()))
                .inspect(|_| halted.set(halted.get() + 1));
            if let Some(first) = halts.collect::<Vec<_>>().await.into_iter().next() {
                return Err(first);
            }
        }
        Ok(())
    }

    async fn step(&self, number: usize, step: &J::Step) -> Result<(), Halt<J>> {
        let of = self.store.state().run.plan.steps().count();
        (self.report)(Progress::Step { step: number, of, title: step.to_string() });
        match self.pursue(number, step).await {
            Ok(()) => {
                self.store.record(number, Event::Done)?;
                (self.report)(Progress::Done { step: number });
                Ok(())
            }
            Err(halt @ (Halt::Interrupted | Halt::Unrecorded(_))) => Err(halt),
            Err(halt) => {
                (self.report)(Progress::Halted { step: number, reason: halt.to_string() });
                self.store.record(
                    number,
                    Event::HandedOver { reason: halt.to_string(), cause: Some(halt.cause()) },
                )?;
                Err(halt)
            }
        }
    }
}
