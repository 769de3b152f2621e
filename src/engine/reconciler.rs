//! Takes one step to its goal: look, act, and look again, within bounds.

use std::mem::{Discriminant, discriminant, take};
use std::time::Duration;

use super::{Action, Attempt, Failure, Halt, Memory, Obstacle, Verdict, Weight};

/// An action is acknowledged before it shows. Within this time it is not sent again.
const SETTLE: Duration = Duration::from_secs(10);
/// How often one action may be acknowledged without bringing its step to an end.
const REPEATS: usize = 3;
/// How often one action is sent again after a failure, counted since the step last made progress.
const RETRIES: usize = 10;
/// Ends a step that keeps finding new things to do.
const MOST_ACTIONS: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reconciler<A, O> {
    /// What the step is told at its next look.
    pub memory: Memory<A>,
    pub wait: Option<Wait<O>>,
    /// The time since the last call.
    pub idle: Duration,
    /// The longest that the step waits without acting.
    timeout: Duration,
    /// A verdict that the next look must repeat before it counts.
    unconfirmed: Option<Verdict<A, O>>,
}

/// How long one kind of obstacle has stood.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Wait<O> {
    kind: Discriminant<O>,
    pub length: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Next<A: Action, O: Obstacle> {
    /// After the pause, ask the step for its verdict, and pass that to [`Reconciler::observed`].
    Look {
        pause: Duration,
    },
    /// Likewise, because of an obstacle.
    Wait {
        obstacle: O,
        waited: Duration,
        pause: Duration,
    },
    /// Record the intent, make the call, and pass its outcome to [`Reconciler::replied`].
    Send(A),
    Done,
    Halt(Halt<A, O>),
}

impl<A: Action, O: Obstacle> Next<A, O> {
    pub const LOOK: Self = Self::Look { pause: Duration::ZERO };
}

impl<A: Action, O: Obstacle> Reconciler<A, O> {
    /// It begins with a look.
    pub fn new(memory: Memory<A>, timeout: Duration) -> Self {
        Self { memory, wait: None, idle: Duration::ZERO, timeout, unconfirmed: None }
    }

    pub fn elapse(&mut self, time: Duration) {
        self.idle += time;
        self.wait.iter_mut().for_each(|wait| wait.length += time);
    }

    pub fn observed(&mut self, verdict: Verdict<A, O>) -> Next<A, O> {
        // One look spans several nodes and moments. So whatever ends the run or cannot be undone must
        // be what two looks in a row call for.
        let before = self.unconfirmed.take();
        if is_grave(&verdict) && before.as_ref() != Some(&verdict) {
            self.unconfirmed = Some(verdict);
            return match before {
                None => Next::LOOK,
                Some(_) if self.idle >= self.timeout => Next::Halt(Halt::Unsteady),
                Some(_) => Next::Look { pause: poll_interval(self.idle) },
            };
        }
        let was_told_of_the_wait = !take(&mut self.memory.waited).is_zero();
        match verdict {
            Verdict::Done => Next::Done,
            Verdict::Ask(obstacle) => Next::Halt(Halt::Asked(obstacle)),
            Verdict::Blocked(obstacle) => Next::Halt(Halt::Blocked(obstacle)),
            Verdict::Wait(obstacle) => self.wait_for(obstacle, was_told_of_the_wait),
            Verdict::Act(action) => self.send(action),
        }
    }

    /// A step hears how long it has waited only after it has named the same obstacle again. Otherwise
    /// a slow boot would make whatever comes after it overdue at once.
    fn wait_for(&mut self, obstacle: O, was_told: bool) -> Next<A, O> {
        let kind = discriminant(&obstacle);
        let same = self.wait.take().filter(|wait| wait.kind == kind);
        let waited = same.map_or(Duration::ZERO, |wait| wait.length);
        self.wait = Some(Wait { kind, length: waited });
        if waited >= SETTLE && !was_told {
            self.memory.waited = waited;
            Next::LOOK
        } else if self.idle >= self.timeout {
            Next::Halt(Halt::TimedOut { obstacle, after: self.idle })
        } else {
            Next::Wait { obstacle, waited, pause: poll_interval(waited) }
        }
    }

    fn send(&mut self, action: A) -> Next<A, O> {
        let recent = &self.memory.recent;
        let was_just_sent =
            recent.last().is_some_and(|last| last.acknowledged && last.action == action);
        if was_just_sent && self.idle < SETTLE {
            return Next::Look { pause: poll_interval(self.idle) };
        }
        if self.memory.recently_acknowledged(&action) >= REPEATS || recent.len() >= MOST_ACTIONS {
            return Next::Halt(Halt::NoEffect(action));
        }
        Next::Send(action)
    }

    /// A failed call may have taken effect all the same, which the next look shows.
    pub fn replied(&mut self, action: A, outcome: Result<(), Failure>) -> Next<A, O> {
        self.idle = Duration::ZERO;
        self.memory.recent.push(Attempt { action: action.clone(), acknowledged: outcome.is_ok() });
        // After a failure the wait goes on counting, so a failed repair is tried again at once.
        let Err(failure) = outcome else {
            self.wait = None;
            return Next::LOOK;
        };
        let since_progress = self.memory.recent.iter().rev().take_while(|own| !own.acknowledged);
        match since_progress.filter(|own| own.action == action).count() {
            failures @ ..=RETRIES if failure.is_transient => {
                Next::Look { pause: Duration::from_millis(125 << failures.min(6)) }
            }
            _ => Next::Halt(Halt::Failed { action, failure }),
        }
    }
}

/// Quick while things usually happen quickly, and slower during a long boot.
fn poll_interval(waited: Duration) -> Duration {
    (waited / 10).clamp(Duration::from_millis(50), Duration::from_secs(1))
}

fn is_grave<A: Action, O>(verdict: &Verdict<A, O>) -> bool {
    match verdict {
        Verdict::Act(action) => action.weight() == Weight::Grave,
        Verdict::Ask(_) | Verdict::Blocked(_) => true,
        Verdict::Done | Verdict::Wait(_) => false,
    }
}
