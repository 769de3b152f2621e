//! The command line: one file per command.

mod exit;
#[cfg(target_os = "linux")]
mod lab;
pub mod load;
#[cfg(target_os = "linux")]
mod rehearse;
mod rewrite;
mod scan;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

pub use exit::{Outcome, Status, Stop, print};

/// Move a running Talos cluster to new IP addresses
#[derive(Debug, Parser)]
#[command(name = "reip", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    Rewrite(rewrite::Args),
    Scan(scan::Args),
    #[cfg(target_os = "linux")]
    Rehearse(rehearse::Args),
    #[cfg(target_os = "linux")]
    Lab(lab::Args),
}

/// Commands start their own runtime: the lab must enter its namespaces before any thread exists.
pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Rewrite(args) => rewrite::run(args),
        Command::Scan(args) => scan::run(args),
        #[cfg(target_os = "linux")]
        Command::Rehearse(args) => rehearse::run(args),
        #[cfg(target_os = "linux")]
        Command::Lab(args) => lab::run(args),
    };
    outcome.unwrap_or_else(Stop::report)
}
