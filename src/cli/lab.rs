//! `reip lab`: start a lab, and play the outside world from within it.

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Subcommand;

use super::{Outcome, Stop, print};
use crate::lab::{self, Request, Scenario, Stage};

/// Run a throwaway cluster: real etcd and networking, emulated Talos
#[derive(Debug, clap::Args)]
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
    #[command(flatten)]
    Control(Request),
    #[command(hide = true)]
    Stage(Stage),
}

pub fn run(args: Args) -> Outcome {
    match args.command {
        Command::Run { scenario, command } => {
            let scenario = Scenario::load(&scenario).map_err(Stop::refused)?;
            lab::run(&scenario, &command).map(ExitCode::from).map_err(Stop::refused)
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
