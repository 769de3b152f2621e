//! `reip lab`: start a lab, and play the outside world from within it.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use clap::Subcommand;

use super::{Outcome, Status, Stop, print, print_json};
use crate::lab::{self, Request, Scenario, Stage};
use crate::rehearse::soak;

/// Run a throwaway cluster: real etcd and networking, emulated Talos
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  \
    reip lab run three-nodes -- bash    # a shell beside a cluster; in that shell:\n  \
    reip lab power off cp2\n  \
    reip lab write -- reip apply $REIP_MAPPING")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Start a lab, run a command where the operator would sit, and end the lab
    Run {
        /// A folder with scenario.yaml and mapping.yaml, or the name of a built-in scenario
        scenario: OsString,
        /// The command; its exit status becomes the lab's
        #[arg(last = true, required = true, value_name = "CMD")]
        command: Vec<OsString>,
    },
    /// Run a command while every etcd member is written to, then print an audit as JSON
    Write {
        /// Put the audit in this file instead
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
        /// The command; its exit status is passed on
        #[arg(last = true, required = true, value_name = "CMD")]
        command: Vec<OsString>,
    },
    /// Rehearse many times under seeded random faults, and print a table by fault
    Soak {
        #[arg(long, value_name = "N", default_value_t = 100)]
        runs: u32,
        /// The first run's seed; the others count up from it
        #[arg(long, value_name = "N", default_value_t = 1)]
        seed: u32,
        /// How many labs run at once
        #[arg(long, value_name = "N", default_value = "4")]
        jobs: NonZeroUsize,
        /// Where failed runs leave their command, logs and state
        #[arg(long, value_name = "DIR", default_value = "reip-soak")]
        keep: PathBuf,
    },
    #[command(flatten)]
    Control(Request),
    #[command(hide = true)]
    Stage(Stage),
}

pub fn run(args: Args) -> Outcome {
    match args.command {
        Command::Run { scenario, command } => {
            if lab::scenario::Management::find(&scenario).map_err(Stop::refused)?.is_none() {
                Scenario::load(&scenario).map_err(Stop::refused)?;
            }
            lab::run(&scenario, &command, None).map(ExitCode::from).map_err(Stop::refused)
        }
        Command::Write { output, command } => write(output.as_deref(), &command),
        Command::Soak { runs, seed, jobs, keep } => {
            let seeds = seed.into()..u64::from(seed) + u64::from(runs);
            let table = soak::run(seeds, jobs.get(), &keep).map_err(Stop::refused)?;
            print(&table)?;
            Ok(if table.passed() { ExitCode::SUCCESS } else { Status::Failed.into() })
        }
        Command::Stage(stage) => stage.run().map(ExitCode::from).map_err(Stop::refused),
        Command::Control(request) => {
            for line in request.send().map_err(Stop::refused)? {
                print(format_args!("{}\n", line.map_err(Stop::refused)?))?;
            }
            Ok(ExitCode::SUCCESS)
        }
    }
}

fn write(output: Option<&Path>, command: &[OsString]) -> Outcome {
    let (program, arguments) =
        command.split_first().context("no command").map_err(Stop::refused)?;
    let run = || std::process::Command::new(program).args(arguments).status();
    let (status, audit) = lab::under_writer(run).map_err(Stop::refused)?;
    let status = status.with_context(|| format!("cannot run {}", program.display()));
    let status = status.map_err(Stop::refused)?;
    match output {
        None => print_json(&audit)?,
        Some(path) => std::fs::write(path, serde_json::to_vec(&audit).map_err(Stop::failed)?)
            .with_context(|| format!("cannot write {}", path.display()))
            .map_err(Stop::failed)?,
    }
    Ok(lab::exit_code(status).into())
}
