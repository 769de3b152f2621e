//! The command line: one file per command.

mod apply;
mod capi;
mod compare;
mod conformance;
mod container;
mod flags;
mod init;
#[cfg(target_os = "linux")]
mod lab;
mod load;
mod plan;
mod reference;
#[cfg(target_os = "linux")]
mod rehearse;
mod report;
mod rescue;
mod restore;
mod resume;
mod rewrite;
mod rollback;
mod runtime;
mod scan;
mod state_file;
mod status;
mod terminal;
mod verify;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::model::{Outcome, Status, Stop};
use terminal::{print, print_json};

/// Move a running Talos cluster to new IP addresses
#[derive(Debug, Parser)]
#[command(
    name = "reip",
    version,
    override_usage = "reip <COMMAND> [OPTIONS]\n       reip <MAPPING> [OPTIONS]"
)]
#[command(after_help = "Examples:\n  \
    reip init --to 192.168.10.0/24 > mapping.yaml\n  \
    reip plan mapping.yaml\n  \
    reip apply mapping.yaml --report move.html\n\n\
    Exit status: 0 done, 1 failed (state saved), 2 refused (nothing changed), 3 waiting for you")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    Init(init::Args),
    Plan(plan::Command),
    Apply(apply::Args),
    Resume(resume::Args),
    Status(status::Args),
    Verify(verify::Args),
    Rollback(rollback::Args),
    Restore(restore::Args),
    Rescue(rescue::Args),
    Rewrite(rewrite::Args),
    Scan(scan::Args),
    Compare(compare::Args),
    Capi(capi::Args),
    #[command(hide = true)]
    Conformance(conformance::Args),
    #[cfg(target_os = "linux")]
    Rehearse(rehearse::Args),
    #[cfg(target_os = "linux")]
    #[command(hide = true)]
    Lab(lab::Args),
    /// Try a move on a twin of your cluster, in a Linux container that podman runs
    #[cfg(not(target_os = "linux"))]
    #[command(disable_help_flag = true)]
    Rehearse {
        #[arg(allow_hyphen_values = true, hide = true)]
        _arguments: Vec<OsString>,
    },
    #[command(flatten)]
    Reference(reference::Command),
}

/// Commands start their own runtime: the lab must enter its namespaces before any thread exists.
pub fn main() -> ExitCode {
    let cli = parse(std::env::args_os().collect()).unwrap_or_else(|error| error.exit());
    // A large cluster takes a few connections for each node.
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard.min(10_240).max(soft), hard);
    }
    let outcome = match cli.command {
        Command::Plan(args) => plan::run(args),
        Command::Apply(args) => apply::run(args),
        Command::Resume(args) => resume::run(args),
        Command::Status(args) => status::run(args),
        Command::Verify(args) => verify::run(args),
        Command::Init(args) => init::run(args),
        Command::Rollback(args) => rollback::run(args),
        Command::Restore(args) => restore::run(args),
        Command::Rescue(args) => rescue::run(args),
        Command::Rewrite(args) => rewrite::run(args),
        Command::Scan(args) => scan::run(args),
        Command::Compare(args) => compare::run(args),
        Command::Conformance(args) => conformance::run(args),
        Command::Capi(args) => capi::run(args),
        #[cfg(target_os = "linux")]
        Command::Rehearse(args) => rehearse::run(args),
        #[cfg(target_os = "linux")]
        Command::Lab(args) => lab::run(args),
        #[cfg(not(target_os = "linux"))]
        Command::Rehearse { .. } => container::rehearse(),
        Command::Reference(command) => reference::run(command),
    };
    outcome.unwrap_or_else(terminal::report)
}

/// Every command and flag, with its help.
pub fn command() -> clap::Command {
    Cli::command()
}

/// Whether reip would take a command line. Nothing is run.
pub fn check_arguments(args: Vec<OsString>) -> Result<(), clap::Error> {
    parse(args).map(drop)
}

/// Besides the usual order, takes flags before the command, as talosctl does, and a mapping with
/// no command.
fn parse(args: Vec<OsString>) -> Result<Cli, clap::Error> {
    let error = match Cli::try_parse_from(&args) {
        Err(error) if error.use_stderr() => error,
        parsed => return parsed,
    };
    let is_command = |arg: &OsString| arg.to_str().is_some_and(Command::has_subcommand);
    let is_file = |arg: &OsString| Path::new(arg).is_file() || Path::new(arg).extension().is_some();
    let mut reordered = args.clone();
    let follows_no_flag = |pair: &[OsString]| !takes_a_value(&pair[0]);
    let command =
        match args.windows(2).position(|pair| is_command(&pair[1]) && follows_no_flag(pair)) {
            Some(0) => return Err(error),
            Some(index) => reordered.remove(index + 1),
            None if args.iter().skip(1).any(is_file) => "apply".into(),
            None => return Err(error),
        };
    reordered.insert(1, command);
    Cli::try_parse_from(reordered)
}

/// Whether the next word belongs to this one, as `lab` does in `--context lab`.
fn takes_a_value(word: &OsString) -> bool {
    let cli = command();
    let mut flags = cli.get_subcommands().flat_map(clap::Command::get_arguments);
    flags.any(|flag| {
        let long = flag.get_long().map(|name| format!("--{name}"));
        let mut names = long.into_iter().chain(flag.get_short().map(|name| format!("-{name}")));
        flag.get_action().takes_values() && names.any(|name| *word == *name)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn command(line: &str) -> Result<Command, clap::error::ErrorKind> {
        parse(line.split(' ').map(OsString::from).collect())
            .map(|cli| cli.command)
            .map_err(|error| error.kind())
    }

    #[test]
    fn the_command_may_follow_its_flags_or_be_left_out() {
        assert!(matches!(command("reip --state a.json status"), Ok(Command::Status(_))));
        assert!(matches!(command("reip --context lab status"), Ok(Command::Status(_))));
        assert!(matches!(command("reip --context status verify"), Ok(Command::Verify(_))));
        assert!(matches!(command("reip --context lab mapping.yaml"), Ok(Command::Apply(_))));
        assert!(matches!(command("reip mapping.yaml"), Ok(Command::Apply(_))));
        assert!(matches!(command("reip --yes --carry mapping.yaml"), Ok(Command::Apply(_))));
    }

    #[test]
    fn a_mistyped_command_is_never_an_apply() {
        assert!(command("reip paln mapping.yaml").is_err());
        assert!(matches!(command("reip statsu"), Err(clap::error::ErrorKind::InvalidSubcommand)));
    }
}
