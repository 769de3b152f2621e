//! How a command ends.

use std::process::ExitCode;

use super::Advice;
use super::text::count;

/// What a command returns. `Ok` carries a status too, for results such as "found some".
pub type Outcome = Result<ExitCode, Stop>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// Something went wrong; any state is saved.
    Failed = 1,
    /// Refused, or bad input; nothing was changed.
    Refused = 2,
    /// It is the operator's turn; the state is saved.
    Waiting = 3,
}

impl From<Status> for ExitCode {
    fn from(status: Status) -> Self {
        Self::from(status as u8)
    }
}

/// A command that ended before its work was done.
#[derive(Debug)]
pub struct Stop {
    pub status: Status,
    pub cause: anyhow::Error,
    pub next: Option<Advice>,
}

impl Stop {
    pub fn failed(cause: impl Into<anyhow::Error>) -> Self {
        Self { status: Status::Failed, cause: cause.into(), next: None }
    }

    pub fn refused(cause: impl Into<anyhow::Error>) -> Self {
        Self { status: Status::Refused, cause: cause.into(), next: None }
    }

    pub fn waiting(cause: impl Into<anyhow::Error>) -> Self {
        Self { status: Status::Waiting, cause: cause.into(), next: None }
    }

    pub fn advising(self, next: Advice) -> Self {
        Self { next: Some(next), ..self }
    }

    pub fn if_blocked(blockers: usize) -> Result<(), Self> {
        let refusal =
            anyhow::anyhow!("the plan has {}; nothing was changed", count(blockers, "blocker"));
        if blockers == 0 { Ok(()) } else { Err(Self::refused(refusal)) }
    }
}

/// `refuse!("…")` ends a command that has changed nothing.
macro_rules! refuse {
    ($($message:tt)*) => {
        return Err($crate::model::Stop::refused(anyhow::anyhow!($($message)*)))
    };
}
pub(crate) use refuse;
