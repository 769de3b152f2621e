//! Progress as it happens: lines on stderr for a person, JSON lines on stdout for a program.

use std::io::Write;
use std::time::Instant;

use serde::Serialize;

use super::{BOLD, DIM, DOUBTFUL};
use crate::run::Progress;

#[derive(Debug)]
pub struct Reporter {
    json: bool,
    started: Instant,
}

#[derive(Serialize)]
struct Timed<'a, T> {
    elapsed: f64,
    #[serde(flatten)]
    event: &'a T,
}

/// A terminal that has gone away must not end a run, so write errors are dropped throughout.
impl Reporter {
    pub fn new(json: bool) -> Self {
        Self { json, started: Instant::now() }
    }

    /// Writes one line of JSON, if that was asked for.
    pub fn emit(&self, event: &impl Serialize) {
        let elapsed = self.started.elapsed().as_millis() as f64 / 1000.0;
        if self.json
            && let Ok(line) = serde_json::to_string(&Timed { elapsed, event })
        {
            let _ = writeln!(std::io::stdout(), "{line}");
        }
    }

    pub fn progress(&self, progress: &Progress) {
        self.emit(progress);
        let line = match progress {
            Progress::Phase { title } => format!("{BOLD}{title}{BOLD:#}"),
            Progress::Step { step, of, title } => format!("  [{step}/{of}] {title}"),
            Progress::Acting { action, .. } => format!("      {DIM}{action}{DIM:#}"),
            Progress::Retrying { action, error, .. } => {
                format!("      {DOUBTFUL}{action}:{DOUBTFUL:#} {error}; looking again")
            }
            Progress::Waiting { obstacle, seconds: 0, .. } => {
                format!("      {DIM}waiting for {obstacle}{DIM:#}")
            }
            Progress::Waiting { obstacle, seconds, .. } => {
                format!("      still waiting for {obstacle} ({seconds}s)")
            }
            Progress::Note { text } => format!("      {text}"),
            Progress::Check(check) => format!("      {check}"),
            Progress::Acted { .. } | Progress::Done { .. } | Progress::Halted { .. } => {
                return tracing::debug!(?progress);
            }
        };
        tracing::debug!("{}", anstream::adapter::strip_str(line.trim_start()));
        let seconds = self.started.elapsed().as_secs();
        let _ = writeln!(
            anstream::stderr(),
            "{DIM}{:>2}:{:02}{DIM:#} {line}",
            seconds / 60,
            seconds % 60
        );
    }
}
