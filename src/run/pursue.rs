//! The loop that brings one step to its goal, and the bounds on it.

use std::mem::discriminant;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::Instant;

use super::{Driver, Executor, Halt, Progress};
use crate::job::{Action, Attempt, Job, Memory, Verdict, Weight};
use crate::state::Event;

/// An action is acknowledged before it shows; within this time it is not sent again.
const SETTLE: Duration = Duration::from_secs(10);
/// How often one action may be acknowledged without bringing its step to an end.
const REPEATS: usize = 3;
/// A long wait is reported again at this interval.
const REMINDER: Duration = Duration::from_secs(30);

/// Quick while things usually happen quickly, gentler during a long boot.
fn poll_interval(waited: Duration) -> Duration {
    (waited / 40).clamp(Duration::from_millis(50), Duration::from_secs(1))
}

fn retry_delays() -> ExponentialBackoff {
    let (shortest, longest) = (Duration::from_millis(250), Duration::from_secs(8));
    ExponentialBuilder::new()
        .with_min_delay(shortest)
        .with_max_delay(longest)
        .with_max_times(10)
        .build()
}

struct Wait<O> {
    obstacle: O,
    since: Instant,
    reported: Instant,
}

impl<O> Wait<O> {
    fn is_for(&self, obstacle: &O) -> bool {
        discriminant(&self.obstacle) == discriminant(obstacle)
    }
}

impl<J: Job, D: Driver<J>> Executor<'_, J, D> {
    pub(super) async fn pursue(&self, number: usize, step: &J::Step) -> Result<(), Halt<J>> {
        let mut memory = self.store.state().run.memory(number);
        let mut retries = retry_delays();
        let mut last_action = Instant::now();
        let mut wait: Option<Wait<J::Obstacle>> = None;
        loop {
            memory.waited = wait.as_ref().map(|wait| wait.since.elapsed()).unwrap_or_default();
            let idle = last_action.elapsed();
            match self.interruptible(self.verdict_after(step, &memory, wait.as_ref())).await? {
                Verdict::Done => return Ok(()),
                Verdict::Ask(obstacle) => return Err(Halt::Asked(obstacle)),
                Verdict::Blocked(obstacle) => return Err(Halt::Blocked(obstacle)),
                Verdict::Wait(obstacle) if idle >= self.timeout => {
                    return Err(Halt::TimedOut { obstacle, after: idle });
                }
                Verdict::Wait(obstacle) => {
                    wait = Some(self.waiting(number, obstacle, wait));
                    self.pause(poll_interval(memory.waited)).await?;
                }
                Verdict::Act(action) if idle < SETTLE && just_acknowledged(&memory, &action) => {
                    self.pause(poll_interval(idle)).await?;
                }
                Verdict::Act(action) if memory.recently_acknowledged(&action) >= REPEATS => {
                    return Err(Halt::NoEffect(action));
                }
                Verdict::Act(action) => {
                    let acknowledged = self.attempt(number, &action, &mut retries).await?;
                    memory.recent.push(Attempt { action, acknowledged });
                    last_action = Instant::now();
                    // A failed repair is tried again at once, not after another period of grace.
                    wait = wait.filter(|_| !acknowledged);
                }
            }
        }
    }

    /// Time spent waiting counts only against the obstacle that it was spent on. Otherwise a slow
    /// boot would make whatever comes after it overdue at first sight.
    async fn verdict_after(
        &self,
        step: &J::Step,
        memory: &Memory<J::Action>,
        wait: Option<&Wait<J::Obstacle>>,
    ) -> Verdict<J::Action, J::Obstacle> {
        let verdict =
            self.verdict(step, &Memory { waited: Duration::ZERO, ..memory.clone() }).await;
        match (&verdict, wait) {
            (Verdict::Wait(obstacle), Some(wait))
                if wait.is_for(obstacle) && memory.waited >= SETTLE =>
            {
                self.verdict(step, memory).await
            }
            _ => verdict,
        }
    }

    /// Whatever ends the run or cannot be undone must be what two looks in a row call for.
    async fn verdict(
        &self,
        step: &J::Step,
        memory: &Memory<J::Action>,
    ) -> Verdict<J::Action, J::Obstacle> {
        let mut verdict = self.driver.decide(step, memory).await;
        while is_grave(&verdict) {
            let second = self.driver.decide(step, memory).await;
            if second == verdict {
                break;
            }
            verdict = second;
        }
        verdict
    }

    /// Sends an action once, and says whether it was acknowledged.
    async fn attempt(
        &self,
        step: usize,
        action: &J::Action,
        retries: &mut ExponentialBackoff,
    ) -> Result<bool, Halt<J>> {
        self.store.record(step, Event::Intent { action: action.clone() })?;
        (self.report)(Progress::Acting { step, action: action.to_string() });
        let outcome = match action.weight() {
            Weight::Reading => self.interruptible(self.driver.perform(action)).await?,
            Weight::Changing | Weight::Grave => self.driver.perform(action).await,
        };
        let Err(failure) = outcome else {
            self.store.record(step, Event::Acknowledged)?;
            (self.report)(Progress::Acted { step, action: action.to_string() });
            return Ok(true);
        };
        let error = format!("{:#}", failure.error);
        self.store.record(step, Event::Failed { error: error.clone() })?;
        let Some(delay) = retries.next().filter(|_| failure.is_transient) else {
            return Err(Halt::Failed { action: action.clone(), failure });
        };
        (self.report)(Progress::Retrying { step, action: action.to_string(), error });
        self.pause(delay).await?;
        Ok(false)
    }

    fn waiting(
        &self,
        step: usize,
        obstacle: J::Obstacle,
        before: Option<Wait<J::Obstacle>>,
    ) -> Wait<J::Obstacle> {
        let now = Instant::now();
        let since = match before.filter(|before| before.is_for(&obstacle)) {
            Some(before) if now - before.reported < REMINDER => return Wait { obstacle, ..before },
            Some(before) => before.since,
            None => now,
        };
        (self.report)(Progress::Waiting {
            step,
            obstacle: obstacle.to_string(),
            seconds: (now - since).as_secs(),
        });
        Wait { obstacle, since, reported: now }
    }

    async fn pause(&self, length: Duration) -> Result<(), Halt<J>> {
        self.interruptible(tokio::time::sleep(length)).await
    }

    async fn interruptible<T>(&self, work: impl Future<Output = T>) -> Result<T, Halt<J>> {
        tokio::select! {
            biased;
            () = self.interrupt.cancelled() => Err(Halt::Interrupted),
            result = work => Ok(result),
        }
    }
}

fn is_grave<A: Action, O>(verdict: &Verdict<A, O>) -> bool {
    match verdict {
        Verdict::Act(action) => action.weight() == Weight::Grave,
        Verdict::Ask(_) | Verdict::Blocked(_) => true,
        Verdict::Done | Verdict::Wait(_) => false,
    }
}

fn just_acknowledged<A: PartialEq>(memory: &Memory<A>, action: &A) -> bool {
    memory.recent.last().is_some_and(|last| last.acknowledged && last.action == *action)
}
