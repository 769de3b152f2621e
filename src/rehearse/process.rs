//! One run of reip, as its `--json` events tell it.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::runbook;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Run {
    pub command: Vec<String>,
    /// None if it was killed.
    pub exit: Option<i32>,
    /// Why it stopped or refused, and what it said to do.
    pub reason: String,
    pub advice: String,
    pub phases: Vec<Phase>,
    /// Those of its plan, if it made one.
    #[serde(default)]
    pub steps: Vec<Step>,
    /// All that it printed.
    #[serde(skip)]
    pub events: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    #[serde(rename = "step")]
    pub kind: String,
    pub title: String,
}

impl Step {
    /// Which node does what depends on who leads etcd, but for the steps in Kubernetes.
    pub fn is_like(&self, other: &Self) -> bool {
        self.kind == other.kind && (self.kind != "kubernetes" || self.title == other.title)
    }
}

impl From<&runbook::Step> for Step {
    fn from(step: &runbook::Step) -> Self {
        let fields = serde_json::to_value(step).unwrap_or_default();
        Self { kind: fields["step"].as_str().unwrap_or_default().into(), title: step.to_string() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Phase {
    pub title: String,
    pub seconds: f64,
}

#[derive(Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
enum Event {
    Plan {
        findings: Vec<Finding>,
        steps: Vec<Step>,
    },
    Phase {
        title: String,
    },
    Stopped {
        reason: String,
        advice: String,
    },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct Finding {
    severity: String,
    reason: String,
    mend: String,
}

/// Where reip runs, one command at a time.
#[derive(Debug, Default)]
pub struct Terminal(Mutex<Option<Child>>);

impl Terminal {
    /// Its progress goes to our stderr.
    pub fn run(&self, command: Vec<String>, folder: &Path) -> Result<Run> {
        let mut child = Command::new(std::env::current_exe()?)
            .args(&command)
            .args(["--yes", "--json"])
            .current_dir(folder)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .spawn()?;
        let events = BufReader::new(child.stdout.take().context("no pipe from reip")?);
        *self.running() = Some(child);
        let mut run = Run { command, ..Run::default() };
        let mut starts = vec![("Plan".to_owned(), Instant::now())];
        for line in events.lines() {
            let line = line?;
            run.events.extend([&line, "\n"]);
            match serde_json::from_str(&line).unwrap_or(Event::Other) {
                Event::Plan { findings, steps } => {
                    run.note_blockers(&findings);
                    run.steps = steps;
                }
                Event::Phase { title } => starts.push((title, Instant::now())),
                Event::Stopped { reason, advice } => (run.reason, run.advice) = (reason, advice),
                Event::Other => {}
            }
        }
        let child = self.running().take();
        run.exit = child.context("reip is gone")?.wait()?.code();
        let ends = starts.iter().skip(1).map(|(_, at)| *at).chain([Instant::now()]);
        for ((title, start), end) in starts.iter().zip(ends) {
            run.phases.push(Phase { title: title.clone(), seconds: (end - *start).as_secs_f64() });
        }
        Ok(run)
    }

    /// Sends SIGKILL to whatever runs.
    pub fn kill(&self) {
        if let Some(child) = &mut *self.running() {
            let _ = child.kill();
        }
    }

    fn running(&self) -> MutexGuard<'_, Option<Child>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Run {
    pub fn is(&self, command: &str) -> bool {
        self.command.first().is_some_and(|first| first == command)
    }

    /// Whether it got past its plan.
    pub fn has_begun(&self) -> bool {
        self.phases.len() > 1
    }

    fn note_blockers(&mut self, findings: &[Finding]) {
        let blockers = || findings.iter().filter(|finding| finding.severity == "blocker");
        self.reason = Vec::from_iter(blockers().map(|finding| &*finding.reason)).join("; ");
        self.advice = Vec::from_iter(blockers().map(|finding| &*finding.mend)).join(" ");
    }
}
