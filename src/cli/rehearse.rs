//! `reip rehearse`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use super::{Outcome, Status, Stop, print, print_json};
use crate::lab::fault::Fault;
use crate::lab::scenario::Ending;
use crate::lab::{self, Scenario};
use crate::rehearse::{self, Script};

/// Run a move against a lab under a steady writer, and judge it by what etcd holds afterwards
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  reip rehearse --scenario three-nodes\n  \
    reip rehearse --scenario carry --strategy together --json\n\n\
    Exit status: 0 passed, 1 did not pass, 2 could not be run")]
pub struct Args {
    /// A folder with scenario.yaml and mapping.yaml, or the name of a built-in scenario
    #[arg(long, value_name = "NAME|DIR", default_value = "three-nodes")]
    scenario: OsString,

    /// How etcd gets to its new addresses [default: the scenario's]
    #[arg(long, value_parser = ["scale-down", "rolling", "together"])]
    strategy: Option<String>,

    /// One more fault, as a scenario would have it, such as 'fault: power-cut, when: after, call: leave'
    #[arg(long = "fault", value_name = "YAML")]
    faults: Vec<Fault>,

    /// Roll back at the first stop that allows it, and expect that to end well
    #[arg(long)]
    go_back: bool,

    /// Print the verdict as JSON
    #[arg(long)]
    json: bool,

    /// Keep the lab's logs and reip's state in this folder
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,

    /// This process is the lab's command.
    #[arg(long, hide = true)]
    inside: bool,

    /// More flags for reip, such as `-- --parallel 10`
    #[arg(last = true, value_name = "FLAG")]
    flags: Vec<String>,
}

pub fn run(args: Args) -> Outcome {
    let mut scenario = Scenario::load(&args.scenario).map_err(Stop::refused)?;
    for fault in &args.faults {
        fault.check(&scenario).map_err(|error| Stop::refused(error.context("--fault")))?;
    }
    if !args.inside {
        let mut again: Vec<_> = std::env::args_os().collect();
        let own = std::env::current_exe().map_err(Stop::refused)?;
        again.splice(..1, [own.into()]);
        again.insert(
            again.iter().position(|arg| arg == "--").unwrap_or(again.len()),
            "--inside".into(),
        );
        let status = lab::run(&scenario.source, &again, args.keep.as_deref());
        return status.map(ExitCode::from).map_err(Stop::refused);
    }

    let strategy = args.strategy.map(|strategy| format!("--strategy={strategy}"));
    let flags: Vec<_> = strategy.into_iter().chain(args.flags).collect();
    if args.go_back {
        scenario.expect.outcome = Ending::RolledBack;
    }
    let script = Script { flags, faults: args.faults, goes_back: args.go_back };
    let verdict = rehearse::run(&scenario, &script).map_err(Stop::refused)?;
    if let Some(folder) = &args.keep {
        lab::keep_desk(&folder.join("desk")).map_err(Stop::failed)?;
    }
    if args.json { print_json(&verdict) } else { print(format_args!("\n{verdict}")) }?;
    Ok(if verdict.passed { ExitCode::SUCCESS } else { Status::Failed.into() })
}
