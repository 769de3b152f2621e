//! `reip scan`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, anyhow};

use super::{Outcome, Status, Stop, load, print};
use crate::scan::{self, Event, Leftover, Matcher};

/// List the old addresses that are left in files and their names
///
/// Exits with 1 if there are any: the next apply from those files would undo the move.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The mapping file
    mapping: PathBuf,
    /// Files and folders to search; in folders, .gitignore applies
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Outcome {
    let mapping = load::mapping(&args.mapping)?;
    for path in &args.paths {
        let context = || format!("cannot read {}", path.display());
        path.metadata().with_context(context).map_err(Stop::refused)?;
    }
    let matcher = Matcher::new(&mapping);
    let (mut found, mut files, mut unreadable) = (0, 0, 0);
    // Results are printed as they come, since there may be more than memory holds.
    let mut printed = print(if args.json { "[" } else { "" });
    for root in &args.paths {
        scan::scan(&matcher, root, &args.mapping, |event| match event {
            Event::Leftover { path, line, leftover } => {
                let entry = match (args.json, found) {
                    (false, _) => as_text(path, line, leftover),
                    (true, 0) => format!("\n  {}", as_json(path, line, leftover)),
                    (true, _) => format!(",\n  {}", as_json(path, line, leftover)),
                };
                found += 1;
                if printed.is_ok() {
                    printed = print(entry);
                }
            }
            Event::Scanned => files += 1,
            Event::Unreadable(error) => {
                unreadable += 1;
                tell(&format!("warning: {error}"));
            }
        });
    }
    printed?;
    if args.json {
        print(if found == 0 { "]\n" } else { "\n]\n" })?;
    }
    tell(&format!("Found {} in {}.", count(found, "leftover"), count(files, "file")));
    match (unreadable, found) {
        (0, 0) => Ok(ExitCode::SUCCESS),
        (0, _) => Ok(Status::Failed.into()),
        _ => {
            let paths = count(unreadable, "path");
            Err(Stop::refused(anyhow!("the scan is incomplete: {paths} could not be read")))
        }
    }
}

/// Never the line itself, which may hold a secret.
fn as_text(path: &Path, line: Option<u64>, Leftover { old, new, also_new }: Leftover) -> String {
    let path = path.to_string_lossy().replace(char::is_control, "?");
    let place = line.map_or(" in the name".to_owned(), |line| line.to_string());
    let fate = new.map_or("has no room in the new range".to_owned(), |new| format!("-> {new}"));
    let doubt = if also_new { " (unless it is the new value of something else)" } else { "" };
    format!("{path}:{place}: {old} {fate}{doubt}\n")
}

fn as_json(path: &Path, line: Option<u64>, leftover: Leftover) -> serde_json::Value {
    serde_json::json!({
        "path": path.to_string_lossy(),
        "line": line,
        "old": leftover.old.to_string(),
        "new": leftover.new.map(|new| new.to_string()),
        "also_new": leftover.also_new,
    })
}

fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

fn tell(message: &str) {
    // With stderr gone there is nobody left to tell.
    let _ = writeln!(anstream::stderr(), "{message}");
}
