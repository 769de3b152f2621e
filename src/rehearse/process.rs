//! One run of reip, as its `--json` events tell it.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{self, Child, Stdio};
use std::time::Instant;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::engine::Job;
use crate::model::{Command, NodeName, Severity};
use crate::talos_move::runbook::{Runbook, Task};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Run {
    pub command: Vec<String>,
    /// None if it was killed.
    pub exit: Option<i32>,
    /// Why it stopped or refused, and what it said to do.
    pub reason: String,
    pub advice: String,
    /// The commands that the advice names.
    #[serde(default)]
    pub offers: Vec<Command>,
    /// What it asks to be done by hand.
    #[serde(default)]
    pub tasks: Vec<Task>,
    /// The nodes that it refuses to do without, unless they are fenced.
    #[serde(default)]
    pub unfenced: Vec<NodeName>,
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

    pub fn all(book: &Runbook) -> Vec<Self> {
        let of = |step| {
            let fields = serde_json::to_value(step).unwrap_or_default();
            Self {
                kind: fields["step"].as_str().unwrap_or_default().into(),
                title: book.title(step),
            }
        };
        book.steps().map(of).collect()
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
    #[serde(alias = "error")]
    Stopped {
        reason: String,
        advice: String,
        commands: Vec<Command>,
        #[serde(default)]
        tasks: Vec<Task>,
    },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct Finding {
    severity: Severity,
    #[serde(flatten)]
    kind: Kind,
    reason: String,
    #[serde(rename = "mend")]
    fix: String,
    commands: Vec<Command>,
}

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
enum Kind {
    Unfenced {
        node: NodeName,
    },
    #[serde(other)]
    Other,
}

/// Where reip runs, one command at a time.
#[derive(Debug, Default)]
pub struct Terminal(Mutex<Option<Child>>);

impl Terminal {
    /// Its progress goes to our stderr.
    pub fn run(&self, command: Vec<String>, folder: &Path) -> Result<Run> {
        let mut child = process::Command::new(std::env::current_exe()?)
            .args(&command)
            .args(["--yes", "--json"])
            .current_dir(folder)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .spawn()?;
        let events = BufReader::new(child.stdout.take().context("no pipe from reip")?);
        *self.0.lock() = Some(child);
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
                Event::Stopped { reason, advice, commands, tasks } => {
                    (run.reason, run.advice, run.offers, run.tasks) =
                        (reason, advice, commands, tasks);
                }
                Event::Other => {}
            }
        }
        let child = self.0.lock().take();
        run.exit = child.context("reip is gone")?.wait()?.code();
        let ends = starts.iter().skip(1).map(|(_, at)| *at).chain([Instant::now()]);
        for ((title, start), end) in starts.iter().zip(ends) {
            run.phases.push(Phase { title: title.clone(), seconds: (end - *start).as_secs_f64() });
        }
        Ok(run)
    }

    /// Sends SIGKILL to whatever runs.
    pub fn kill(&self) {
        if let Some(child) = &mut *self.0.lock() {
            let _ = child.kill();
        }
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
        let blockers = || findings.iter().filter(|finding| finding.severity == Severity::Blocker);
        self.reason = Vec::from_iter(blockers().map(|finding| &*finding.reason)).join("; ");
        self.advice = Vec::from_iter(blockers().map(|finding| &*finding.fix)).join(" ");
        for Finding { kind, commands, .. } in blockers() {
            self.offers.extend(commands.clone());
            if let Kind::Unfenced { node } = kind {
                self.unfenced.push(node.clone());
            }
        }
    }
}
