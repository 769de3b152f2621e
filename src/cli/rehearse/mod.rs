//! `reip rehearse`: on a scenario, on a twin of a real cluster, or on a real lab cluster.

mod on;
mod passed;
mod twin;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::anyhow;

use super::report::Report;
use super::terminal::screen;
use super::{Outcome, Status, Stop, print, print_json};
use crate::lab::Scenario;
use crate::lab::fault::Fault;
use crate::output::{Record, Rehearsal};
use crate::rehearse::handover::{self, Results};
use crate::rehearse::{Script, Verdict};
use passed::Passed;

/// Try a move on a twin of your cluster, or on a scenario, and judge it by what etcd holds afterwards
#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(after_help = "Examples:\n  reip rehearse mapping.yaml\n  \
    reip rehearse mapping.yaml --strategy together --chaos\n  \
    reip rehearse mapping.yaml --from configs --save twin\n  \
    reip rehearse mapping.yaml --on staging\n  \
    reip rehearse --scenario three-nodes\n\n\
    Exit status: 0 passed, 1 did not pass, 2 could not be run")]
pub struct Args {
    #[command(flatten)]
    apply: Passed,

    #[command(flatten)]
    twin: twin::Args,

    /// In place of a mapping: a folder with scenario.yaml and mapping.yaml, or a built-in name
    #[arg(
        long,
        value_name = "NAME|DIR",
        default_value = "three-nodes",
        conflicts_with = "mapping",
        help_heading = "Rehearsal"
    )]
    scenario: OsString,

    /// Use no twin: really move the cluster of this talosconfig context, verify, and move it back
    #[arg(long, value_name = "CONTEXT", requires = "mapping", help_heading = "Rehearsal")]
    #[arg(conflicts_with_all = ["twin", "context", "chaos", "faults", "go_back", "keep"])]
    on: Option<String>,

    /// Kill reip and break things at random; the same seed gives the same faults
    #[arg(long, value_name = "SEED", require_equals = true, help_heading = "Rehearsal")]
    chaos: Option<Option<u64>>,

    /// One more fault, as a scenario would have it, such as 'fault: power-cut, when: after, call: leave'
    #[arg(long = "fault", value_name = "YAML", help_heading = "Rehearsal")]
    faults: Vec<Fault>,

    /// Roll back at the first stop that allows it, and expect that to end well
    #[arg(long, help_heading = "Rehearsal")]
    go_back: bool,

    /// Keep the lab's logs and reip's state in this folder
    #[arg(long, value_name = "DIR", help_heading = "Rehearsal")]
    keep: Option<PathBuf>,

    /// Rehearse in a container that podman runs, as reip always does on macOS
    #[arg(long, help_heading = "Rehearsal")]
    container: bool,

    /// This process is the lab's command.
    #[arg(long, hide = true)]
    inside: Option<PathBuf>,

    /// More flags for a scenario's own command
    #[arg(
        last = true,
        value_name = "FLAG",
        conflicts_with = "mapping",
        help_heading = "Arguments"
    )]
    flags: Vec<String>,
}

pub fn run(args: Args) -> Outcome {
    if let Some(tray) = &args.inside {
        return handover::serve(tray).map(|()| ExitCode::SUCCESS).map_err(Stop::refused);
    }
    if args.container {
        return super::container::rehearse();
    }
    let report: Report = args.apply.parse()?;
    report.check()?;
    let conclusion = match &args.on {
        Some(context) => on::run(&args.apply, context),
        None if args.apply.has("mapping") => twin::run(&args),
        None => Scenario::load(&args.scenario).map_err(Stop::refused).and_then(|scenario| {
            let flags = [args.apply.moving(), args.flags.clone()].concat();
            args.conclude(args.play(&scenario, flags)?)
        }),
    };
    let Conclusion { status, rehearsal, events } = match conclusion {
        Ok(conclusion) => conclusion,
        Err(stop) => return report.on(|| Err(stop)),
    };
    report.write(|| {
        let mut record = Record::default();
        record.read(&events);
        record.document(Some(&rehearsal))
    })?;
    Ok(status)
}

/// A verdict that has been printed, and what a report needs of it.
struct Conclusion {
    status: ExitCode,
    rehearsal: Rehearsal,
    events: String,
}

impl Args {
    fn play(&self, scenario: &Scenario, flags: Vec<String>) -> Result<Results, Stop> {
        for fault in &self.faults {
            fault.check(scenario).map_err(|error| Stop::refused(error.context("--fault")))?;
        }
        let chaos = self.chaos.map(|seed| seed.unwrap_or_else(|| fastrand::u64(..1_000_000)));
        if let Some(seed) = chaos {
            screen::say(&format!("Repeat these faults with --chaos={seed}."));
        }
        let script = Script { flags, faults: self.faults.clone(), goes_back: self.go_back, chaos };
        handover::rehearse(scenario, script, self.keep.as_deref()).map_err(Stop::refused)?.map_err(
            |status| {
                Stop::refused(anyhow!("the lab ended with status {status}, before any verdict"))
            },
        )
    }

    fn conclude(&self, Results { verdict, events }: Results) -> Result<Conclusion, Stop> {
        self.apply.show(&verdict)?;
        let Verdict { passed, assumed, not_shown, .. } = &verdict;
        let assumed = assumed.iter().map(|claim| format!("Assumed: {claim}"));
        let rehearsal = Rehearsal {
            subject: verdict.scenario.clone(),
            failures: verdict.failures.clone(),
            facts: verdict.facts(),
            limits: not_shown.iter().cloned().chain(assumed).collect(),
            gaps: Some(
                verdict.gaps.iter().map(|&(from, to)| crate::output::Gap { from, to }).collect(),
            ),
        };
        let status = if *passed { ExitCode::SUCCESS } else { Status::Failed.into() };
        Ok(Conclusion { status, rehearsal, events })
    }
}

impl Passed {
    fn show(&self, verdict: &(impl serde::Serialize + std::fmt::Display)) -> Result<(), Stop> {
        if self.has("json") { print_json(verdict) } else { print(format_args!("\n{verdict}")) }
    }
}

fn nothing_to_rehearse() -> Stop {
    Stop::refused(anyhow!(
        "there is nothing to rehearse: {}",
        crate::talos_move::commands::AS_MAPPED
    ))
}
