//! Why a call failed, and why a run ended before its last step.

use std::fmt::Display;
use std::time::Duration;

use super::{Cause, Event, Obstacle};
use crate::model::{Advice, advice};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Failure {
    pub error: String,
    /// Whether to look again and perhaps retry.
    pub is_transient: bool,
    pub advice: Advice,
    /// Set if nothing has failed, and it is the operator's turn.
    pub question: Option<Cause>,
}

impl Failure {
    pub fn fatal(error: impl Into<anyhow::Error>) -> Self {
        let error = format!("{:#}", error.into());
        Self { error, is_transient: false, advice: fix_or_go_back(), question: None }
    }

    pub fn transient(error: impl Into<anyhow::Error>) -> Self {
        Self { is_transient: true, ..Self::fatal(error) }
    }

    pub fn advising(self, advice: Advice) -> Self {
        Self { advice, ..self }
    }
}

fn fix_or_go_back() -> Advice {
    advice!("Fix this and run `reip resume`, or go back with `reip rollback`.")
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Halt<A: Display, O: Display> {
    #[error("{0}")]
    Asked(O),
    #[error("{0}")]
    Blocked(O),
    #[error("gave up after {}s of waiting for {obstacle}", .after.as_secs())]
    TimedOut { obstacle: O, after: Duration },
    #[error("{action} {}: {}", if .failure.question == Some(Cause::Loss) { "has to wait" } else { "failed" }, .failure.error)]
    Failed { action: A, failure: Failure },
    #[error("{0} keeps having no effect")]
    NoEffect(A),
    #[error("the cluster looks different each time, so reip cannot tell what is safe to do")]
    Unsteady,
    #[error("interrupted at a safe point")]
    Interrupted,
    #[error("the state file cannot be written, and reip does nothing that it cannot record: {0}")]
    Unrecorded(String),
}

impl<A: Display, O: Obstacle> Halt<A, O> {
    pub fn obstacle(&self) -> Option<&O> {
        match self {
            Self::Asked(obstacle) | Self::Blocked(obstacle) | Self::TimedOut { obstacle, .. } => {
                Some(obstacle)
            }
            Self::Failed { .. }
            | Self::NoEffect(_)
            | Self::Unsteady
            | Self::Interrupted
            | Self::Unrecorded(_) => None,
        }
    }

    pub fn cause(&self) -> Cause {
        let question =
            if let Self::Failed { failure, .. } = self { failure.question } else { None };
        question.or(self.obstacle().map(|obstacle| obstacle.explain().0)).unwrap_or(Cause::Other)
    }

    pub fn is_operators_turn(&self) -> bool {
        matches!(
            self,
            Self::Asked(_) | Self::Failed { failure: Failure { question: Some(_), .. }, .. }
        )
    }

    /// What the journal keeps of it. An interrupt leaves the step as a kill would.
    pub fn event(&self) -> Option<Event<A>> {
        let cause = Some(self.cause());
        let is_about_the_step = !matches!(self, Self::Interrupted | Self::Unrecorded(_));
        is_about_the_step.then(|| Event::HandedOver { reason: self.to_string(), cause })
    }

    /// Whether reip could not go on, rather than was told to stop or has a question.
    pub fn has_given_up(&self) -> bool {
        !self.is_operators_turn() && !matches!(self, Self::Interrupted | Self::Unrecorded(_))
    }

    pub fn advice(&self) -> Advice {
        match self {
            Self::Asked(obstacle) | Self::Blocked(obstacle) | Self::TimedOut { obstacle, .. } => {
                obstacle.advice()
            }
            Self::Failed { failure, .. } => failure.advice.clone(),
            Self::NoEffect(_) | Self::Unsteady => fix_or_go_back(),
            Self::Interrupted => {
                advice!("Run `reip resume` to go on, or `reip rollback` to go back.")
            }
            Self::Unrecorded(_) => {
                advice!("Make room beside the state file, then run `reip resume`.")
            }
        }
    }
}
