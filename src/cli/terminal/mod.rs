//! All that goes to and comes from the operator: results on stdout, progress on stderr, and the question.

pub mod screen;
pub mod transcript;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::{BufRead, IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use self::screen::SCREEN;
use super::flags::{Common, Limits, computer};
use super::runtime;
use crate::engine::{Action, Halt, Obstacle, Progress};
use crate::model::{Advice, Cluster, Consent, NodeName, Outcome, Status, Stop, View, refuse};
use crate::output::{BAD, BOLD, DIM, Extent, PlanReport, StatusReport, progress_line};
use crate::state::{Halted, Store};
use crate::talos_move::commands::{Console, Context};
use crate::talos_move::plan::Plan;
use crate::talos_move::runbook::{self, Runbook, Task};

#[derive(Debug)]
pub struct Terminal<'a> {
    pub common: &'a Common,
    started: Cell<Instant>,
    voters: RefCell<BTreeSet<NodeName>>,
}

#[derive(Serialize)]
#[serde(tag = "event", rename = "plan")]
pub struct Planned<'a> {
    #[serde(flatten)]
    pub report: PlanReport<'a>,
}

#[derive(Serialize)]
struct Timed<'a, T> {
    elapsed: f64,
    at: Timestamp,
    #[serde(flatten)]
    event: &'a T,
}

impl<'a> Terminal<'a> {
    pub fn new(common: &'a Common) -> Self {
        if common.json && std::io::stdout().is_terminal() {
            screen::keep_still();
        }
        Self { common, started: Instant::now().into(), voters: RefCell::default() }
    }

    /// A command that changes nothing has no limits.
    pub fn context(&self, limits: Option<&Limits>) -> Result<Context<'_>, Stop> {
        let talosconfig = self.common.talosconfig()?;
        let consent = |limits: &Limits| Consent {
            wipe: limits.allow_wipe,
            image: limits.set_aside_image.clone(),
            fenced: limits.fenced.iter().cloned().collect(),
            ..Consent::default()
        };
        Ok(Context {
            console: self,
            state_file: self.common.state_file(),
            seeds: self.common.seeds(&talosconfig),
            computer: computer(&talosconfig)?,
            talosconfig,
            kubeconfigs: self.common.kubeconfigs(),
            consent: limits.map(consent).unwrap_or_default(),
            timeout: limits.map(|limits| limits.timeout).unwrap_or_default(),
            connection: self.common.invocation().connection,
            store: OnceCell::new(),
        })
    }

    /// Runs a command that prints events. If it fails or waits outside a step, a last one says so.
    pub fn run(&self, command: impl Future<Output = Outcome>) -> Outcome {
        let outcome = runtime::block_on(self.common, command);
        if let Err(Stop { status: exit @ (Status::Failed | Status::Waiting), cause, next }) =
            &outcome
        {
            let next = next.clone().unwrap_or_default();
            self.emit(&json!({
                "event": "error", "exit": *exit as u8, "reason": format!("{cause:#}"),
                "advice": next.text, "commands": next.commands(),
            }));
        }
        outcome
    }

    pub fn extent(&self) -> Extent {
        if self.common.full { Extent::Full } else { Extent::Summary }
    }

    /// The whole result of a command, as text or as JSON.
    pub fn print(&self, result: &(impl Display + Serialize)) -> Result<(), Stop> {
        if self.common.json { print_json(result) } else { print(result) }
    }

    /// Adds an event to the transcript, and gives its line.
    pub fn record(&self, event: &impl Serialize) -> Option<String> {
        let elapsed = self.started.get().elapsed().as_millis() as f64 / 1000.0;
        let line = serde_json::to_string(&Timed { elapsed, at: Timestamp::now(), event }).ok()?;
        transcript::add(&line);
        Some(line)
    }

    /// Likewise, and prints it if JSON was asked for.
    pub fn emit(&self, event: &impl Serialize) {
        if let Some(line) = self.record(event).filter(|_| self.common.json) {
            // A reader that has gone away must not end a run.
            let _ = writeln!(std::io::stdout(), "{line}");
        }
    }

    /// Says how a run ended, where the cluster stands and what comes next.
    pub fn conclude<A: Action, O: Obstacle>(
        &self,
        outcome: Result<(), Halt<A, O>>,
        tasks: &[Task],
        status: &(impl Display + Serialize),
    ) -> Outcome {
        let advised = |halt: Halt<A, O>| (self.common.invocation().complete(halt.advice()), halt);
        self.report_end(outcome.map_err(advised), tasks, status)
    }

    fn report_end<A: Action, O: Obstacle>(
        &self,
        outcome: Result<(), (Advice, Halt<A, O>)>,
        tasks: &[Task],
        status: &(impl Display + Serialize),
    ) -> Outcome {
        SCREEN.lock().end_all();
        log(status);
        let Err((advice, halt)) = outcome else {
            self.emit(&json!({ "event": "finished", "status": status }));
            if !self.common.json {
                print(format_args!("\n{status}"))?;
            }
            return Ok(ExitCode::SUCCESS);
        };
        let is_asked = halt.is_operators_turn();
        let (exit, heading) =
            if is_asked { (Status::Waiting, "Your turn") } else { (Status::Failed, "Stopped") };
        let next = &advice.text;
        tracing::debug!("stopped: {halt}. {next}");
        self.emit(&json!({
            "event": "stopped", "exit": exit as u8, "reason": halt.to_string(), "advice": next,
            "commands": advice.commands(), "tasks": tasks, "status": status,
        }));
        screen::say(&format!(
            "\n{status}\n{BOLD}{heading}:{BOLD:#} {halt}.\n{BOLD}Next:{BOLD:#} {next}"
        ));
        Ok(exit.into())
    }
}

impl Console for Terminal<'_> {
    fn say(&self, line: &str) {
        screen::say(line);
    }

    fn searching(&self, what: &str, done: usize, of: usize) {
        const WIDTH: usize = 30;
        let (mut screen, bar) = (screen::SCREEN.lock(), "#".repeat(done * WIDTH / of.max(1)));
        let line = format!("[{bar:WIDTH$}] {done}/{of}");
        match done {
            _ if done == of => screen.end(0),
            0 => screen.begin(0, what, &line),
            _ => screen.update(0, &line),
        }
    }

    /// As JSON, the plan is the first of the events.
    fn show(&self, cluster: &Cluster, plan: &Plan<'_>) -> Result<(), Stop> {
        let mut report = PlanReport::new(cluster, plan);
        report.extent = Extent::Full;
        log(&report);
        report.extent = self.extent();
        if !self.common.json {
            print(&report)?;
        }
        self.emit(&Planned { report });
        Ok(())
    }

    fn nothing_to_do(&self, why: &str) -> Outcome {
        if !self.common.json {
            print(format_args!("\nNothing to do: {why}.\n"))?;
        }
        Ok(ExitCode::SUCCESS)
    }

    fn confirm(&self, question: &str) -> Result<bool, Stop> {
        if self.common.yes {
            return Ok(false);
        }
        if !std::io::stdin().is_terminal() {
            refuse!(
                "there is no terminal to ask on, so nothing was changed. Pass --yes to go ahead"
            );
        }
        let mut answer = String::new();
        let asked = write!(std::io::stderr(), "\n{question} Type yes to go ahead: ");
        asked
            .and_then(|()| std::io::stdin().lock().read_line(&mut answer))
            .map_err(Stop::refused)?;
        match answer.trim().to_lowercase().as_str() {
            "yes" | "y" => Ok(true),
            _ => refuse!("not confirmed, so nothing was changed"),
        }
    }

    fn interrupt(&self) -> Result<CancellationToken, Stop> {
        runtime::interrupt().map_err(Stop::failed)
    }

    fn begin(&self, folder: &Path) {
        runtime::log_into(folder);
        self.started.set(Instant::now());
        self.voters.take();
    }

    fn progress(&self, progress: Progress) {
        if let Progress::Voters { voters } = &progress
            && self.voters.replace(voters.clone()) == *voters
        {
            return;
        }
        self.emit(&progress);
        animate(&progress);
        let Some(line) = progress_line(&progress) else { return tracing::debug!(?progress) };
        tracing::debug!("{}", anstream::adapter::strip_str(line.trim_start()));
        // The moving line shows a wait. One that lasts also gets lines that stay.
        if !(SCREEN.lock().is_live() && matches!(progress, Progress::Waiting { seconds: 0, .. })) {
            let seconds = self.started.get().elapsed().as_secs();
            screen::say(&format!("{DIM}{:>2}:{:02}{DIM:#} {line}", seconds / 60, seconds % 60));
        }
    }

    fn end(
        &self,
        outcome: Result<(), (Advice, Halted<Runbook>)>,
        store: &Store<Runbook>,
        view: &View,
    ) -> Outcome {
        let status = StatusReport::new(&store.state(), &store.folder(), view).without_reason();
        let is_operators_turn =
            |(_, halt): &(Advice, Halted<Runbook>)| halt.obstacle().map(runbook::Obstacle::tasks);
        let tasks = outcome.as_ref().err().and_then(is_operators_turn).unwrap_or_default();
        self.report_end(outcome, &tasks, &status)
    }
}

fn animate(progress: &Progress) {
    let mut screen = SCREEN.lock();
    match progress {
        Progress::Step { step, of, title } => {
            let (node, work) = title.split_once(": ").unwrap_or(("", title));
            screen.begin(*step, format!("[{step}/{of}] {node}").trim_end(), work);
        }
        Progress::Acting { step, action } => screen.update(*step, action),
        Progress::Waiting { step, text, .. } => screen.update(*step, text),
        Progress::Done { step } | Progress::Halted { step, .. } => screen.end(*step),
        Progress::Phase { .. }
        | Progress::Acted { .. }
        | Progress::Retrying { .. }
        | Progress::Voters { .. }
        | Progress::Note { .. }
        | Progress::Check(_) => {}
    }
}

fn log(text: &impl Display) {
    tracing::debug!("\n{}", anstream::adapter::strip_str(&text.to_string()));
}

/// The one place that prints why a command stopped.
pub fn report(stop: Stop) -> ExitCode {
    let (style, heading) =
        if stop.status == Status::Waiting { (BOLD, "Your turn") } else { (BAD, "error") };
    screen::say(&format!("{style}{heading}:{style:#} {:#}", stop.cause));
    stop.next.iter().for_each(|next| screen::say(&format!("{BOLD}Next:{BOLD:#} {}", next.text)));
    stop.status.into()
}

/// Writes a result to stdout, with colour only where it is wanted. A closed pipe is no error.
pub fn print(result: impl Display) -> Result<(), Stop> {
    match write!(anstream::stdout().lock(), "{result}") {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(Stop::failed(error)),
        _ => Ok(()),
    }
}

pub fn print_json(result: &impl Serialize) -> Result<(), Stop> {
    print(serde_json::to_string_pretty(result).map_err(Stop::failed)? + "\n")
}
