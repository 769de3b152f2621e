//! `--report FILE`.

use std::fs::{self, OpenOptions};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use super::terminal::{self, screen, transcript};
use super::{Outcome, Stop};
use crate::model::refuse;
use crate::output::{Document, Format, Record, SIGNATURE};
use crate::state::{self, StoreError};
use crate::talos_move::runbook::Runbook;

#[derive(Debug, clap::Args)]
pub struct Report {
    /// Also write a report: Markdown for a ticket (.md), or one page with a timeline (.html)
    #[arg(long = "report", id = "report", value_name = "FILE")]
    path: Option<PathBuf>,
}

impl Report {
    pub fn is_asked_for(&self) -> bool {
        self.path.is_some()
    }

    /// Refuses a path that cannot take the report. Call it before anything changes.
    pub fn check(&self) -> Result<(), Stop> {
        let Some(path) = &self.path else { return Ok(()) };
        let named = || format!("--report {}", path.display());
        usable(path).map(drop).with_context(named).map_err(Stop::refused)
    }

    /// Writes the report, if one was asked for.
    pub fn write(&self, document: impl FnOnce() -> Document) -> Result<(), Stop> {
        let Some(path) = &self.path else { return Ok(()) };
        usable(path)
            .and_then(|format| Ok(fs::write(path, document().render(format))?))
            .with_context(|| format!("cannot write the report {}", path.display()))
            .map_err(Stop::failed)?;
        screen::say(&format!("The report is in {}.", path.display()));
        Ok(())
    }

    /// Reports on a command that makes its own plan, however it ends.
    pub fn on(&self, command: impl FnOnce() -> Outcome) -> Outcome {
        self.after(Record::default(), command)
    }

    /// Reports on the run in a state file, up to the end of this command.
    pub fn on_run(&self, state: &Path, command: impl FnOnce() -> Outcome) -> Outcome {
        if self.path.is_none() {
            return command();
        }
        let folder = match state::peek::<Runbook>(state) {
            Ok((_, folder)) => folder,
            Err(StoreError::OtherKind { .. }) => {
                refuse!("--report does not cover Cluster API runs");
            }
            Err(error) => return Err(Stop::refused(error)),
        };
        let mut earlier = Record::default();
        earlier.read(&transcript::kept_in(&folder));
        self.after(earlier, command)
    }

    fn after(&self, mut record: Record, command: impl FnOnce() -> Outcome) -> Outcome {
        self.check()?;
        let outcome = command();
        let written = self.write(|| {
            record.read(&transcript::own());
            if let Err(stop) = &outcome {
                record.fail(&format!("{:#}", stop.cause));
            }
            record.document(None)
        });
        match (outcome, written) {
            (outcome, Ok(())) => outcome,
            (Ok(ExitCode::SUCCESS), Err(stop)) => {
                Err(Stop::failed(stop.cause.context("all else went well")))
            }
            // The command's own ending matters more.
            (outcome, Err(stop)) => {
                terminal::report(stop);
                outcome
            }
        }
    }
}

/// A mapping can be Markdown too, so nothing but an earlier report is ever replaced.
fn usable(path: &Path) -> Result<Format> {
    let format = Format::of(path).context("the name must end in .md or .html")?;
    match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            // Only making the file shows that it can be made.
            let made = OpenOptions::new().write(true).create_new(true).open(path);
            made.and_then(|_| fs::remove_file(path)).context("cannot create it")?;
        }
        found => {
            ensure!(found?.is_file(), "it is not a file");
            let content = fs::read(path)?;
            ensure!(
                content.is_empty() || String::from_utf8_lossy(&content).contains(SIGNATURE),
                "it exists and is no report of reip's. Choose another name, or remove it"
            );
            OpenOptions::new().append(true).open(path)?;
        }
    }
    Ok(format)
}
