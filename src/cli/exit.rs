//! How a command ends: the exit status, and the one place that prints why.

use std::io::Write;
use std::process::ExitCode;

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
}

impl Stop {
    pub fn failed(cause: impl Into<anyhow::Error>) -> Self {
        Self { status: Status::Failed, cause: cause.into() }
    }

    pub fn refused(cause: impl Into<anyhow::Error>) -> Self {
        Self { status: Status::Refused, cause: cause.into() }
    }

    pub fn report(self) -> ExitCode {
        const RED: anstyle::Style = anstyle::AnsiColor::Red.on_default().bold();
        // With stderr gone there is nobody left to tell.
        let _ = writeln!(anstream::stderr(), "{RED}error:{RED:#} {:#}", self.cause);
        self.status.into()
    }
}

/// Writes a result to stdout, with colour only where it is wanted. A closed pipe is no error.
pub fn print(result: impl std::fmt::Display) -> Result<(), Stop> {
    match write!(anstream::stdout().lock(), "{result}") {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(Stop::failed(error)),
        _ => Ok(()),
    }
}

pub fn print_json(result: &impl serde::Serialize) -> Result<(), Stop> {
    print(serde_json::to_string_pretty(result).map_err(Stop::failed)? + "\n")
}
