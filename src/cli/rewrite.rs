//! `reip rewrite`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use super::{Outcome, Status, Stop, load, print, state_file};
use crate::clients::talos::Talosconfig;
use crate::files::{self, Output, ReplaceError, Request};

/// Print or change machine configs, or a whole repository, for the move; needs no cluster
///
/// Exits with 3 while something is left to do by hand.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  \
    reip rewrite mapping.yaml ~/cluster-repo --diff\n  \
    reip rewrite mapping.yaml ~/cluster-repo --in-place\n  \
    reip rewrite mapping.yaml cp1.yaml --patch")]
pub struct Args {
    /// The file of old and new addresses
    mapping: PathBuf,
    /// Machine configs, other text files, or folders of them; `-` is standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Change the files instead of printing them: all of them, or none
    #[arg(long, short)]
    in_place: bool,
    /// Print what changes, with secrets hidden
    #[arg(long)]
    diff: bool,
    /// Print a patch for talosctl that makes the same change
    #[arg(long, conflicts_with_all = ["in_place", "diff"])]
    patch: bool,
    /// The move's state file, if there is one; it shows what the move added to the configs [default: as for `reip apply`]
    #[arg(long, value_name = "FILE")]
    state: Option<PathBuf>,
}

pub fn run(args: Args) -> Outcome {
    let mapping = load::mapping(&args.mapping)?;
    let usual = || state_file::choose(None, Talosconfig::load(None, None).ok().as_ref());
    let state_file = args.state.clone().unwrap_or_else(usual);
    let request = Request {
        mapping: &mapping,
        mapping_file: &args.mapping,
        state_file: &state_file,
        roots: &args.paths,
    };
    let output = match args {
        Args { diff: true, .. } => Output::Diff,
        Args { patch: true, .. } => Output::Patch,
        Args { in_place: true, .. } => Output::Nothing,
        _ => Output::Text,
    };
    let mut changes = files::rewrite(&request, output).map_err(Stop::refused)?;
    if args.in_place {
        changes.write().map_err(|error| match error {
            ReplaceError::Undone(_) => Stop::refused(error),
            ReplaceError::Stuck(..) => Stop::failed(error),
        })?;
    }
    print(&changes.printed)?;
    // With stderr gone there is nobody left to tell.
    let _ = anstream::stderr().write_all(changes.summary.to_string().as_bytes());
    Ok(if changes.summary.is_left_to_do() { Status::Waiting.into() } else { ExitCode::SUCCESS })
}
