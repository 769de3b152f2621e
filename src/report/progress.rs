//! Progress as it happens: lines on stderr for a person, JSON lines on stdout for a program.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io::{IsTerminal, Write};
use std::time::Instant;

use jiff::Timestamp;
use serde::Serialize;

use super::{BOLD, DIM, DOUBTFUL, screen, transcript};
use crate::cluster::NodeName;
use crate::run::Progress;
use crate::text::list;

#[derive(Debug)]
pub struct Reporter {
    json: bool,
    started: Instant,
    voters: RefCell<BTreeSet<NodeName>>,
}

#[derive(Serialize)]
struct Timed<'a, T> {
    elapsed: f64,
    at: Timestamp,
    #[serde(flatten)]
    event: &'a T,
}

impl Reporter {
    pub fn new(json: bool) -> Self {
        if json && std::io::stdout().is_terminal() {
            screen::keep_still();
        }
        Self { json, started: Instant::now(), voters: RefCell::default() }
    }

    /// Adds an event to the transcript, and prints it if JSON was asked for.
    pub fn emit(&self, event: &impl Serialize) {
        let elapsed = self.started.elapsed().as_millis() as f64 / 1000.0;
        let Ok(line) = serde_json::to_string(&Timed { elapsed, at: Timestamp::now(), event })
        else {
            return;
        };
        transcript::add(&line);
        if self.json {
            // A reader that has gone away must not end a run.
            let _ = writeln!(std::io::stdout(), "{line}");
        }
    }

    pub fn progress(&self, progress: &Progress) {
        if let Progress::Voters { voters } = progress
            && self.voters.replace(voters.clone()) == *voters
        {
            return;
        }
        self.emit(progress);
        animate(progress);
        let Some(line) = line(progress) else { return tracing::debug!(?progress) };
        tracing::debug!("{}", anstream::adapter::strip_str(line.trim_start()));
        // The moving line shows a wait. One that lasts also gets lines that stay.
        if !(screen::lock().is_live() && matches!(progress, Progress::Waiting { seconds: 0, .. })) {
            let seconds = self.started.elapsed().as_secs();
            screen::say(&format!("{DIM}{:>2}:{:02}{DIM:#} {line}", seconds / 60, seconds % 60));
        }
    }

    /// Takes the moving lines away, so that the last words of a run stand alone.
    pub fn end(&self) {
        screen::lock().end_all();
    }
}

fn animate(progress: &Progress) {
    let mut screen = screen::lock();
    match progress {
        Progress::Step { step, of, title } => {
            let (node, work) = title.split_once(": ").unwrap_or(("", title));
            screen.begin(*step, format!("[{step}/{of}] {node}").trim_end(), work);
        }
        Progress::Acting { step, action } => screen.update(*step, action),
        Progress::Waiting { step, obstacle, .. } => {
            screen.update(*step, &format!("waiting for {obstacle}"));
        }
        Progress::Done { step } | Progress::Halted { step, .. } => screen.end(*step),
        _ => {}
    }
}

fn line(progress: &Progress) -> Option<String> {
    Some(match progress {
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
        Progress::Voters { voters } => format!("      etcd's voters: {}", list(voters)),
        Progress::Note { text } => format!("      {text}"),
        Progress::Check(check) => format!("      {check}"),
        Progress::Acted { .. } | Progress::Done { .. } | Progress::Halted { .. } => return None,
    })
}
