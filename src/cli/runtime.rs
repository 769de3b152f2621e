//! What a command that talks to a cluster runs in: tokio, the log, and signals.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::path::Path;
use std::sync::OnceLock;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::{Outcome, Stop};

static LOG_FILE: OnceLock<File> = OnceLock::new();

pub fn block_on(verbosity: u8, command: impl Future<Output = Outcome>) -> Outcome {
    // Only reip's own events: those of the libraries below may show what is on the wire.
    let only = |level: LevelFilter| Targets::new().with_target("reip", level);
    let level = [LevelFilter::OFF, LevelFilter::DEBUG]
        .get(usize::from(verbosity))
        .copied()
        .unwrap_or(LevelFilter::TRACE);
    let to_file =
        || LOG_FILE.get().map_or(Box::new(io::sink()) as Box<dyn Write>, |file| Box::new(file));
    let layer = || tracing_subscriber::fmt::layer().with_target(false).log_internal_errors(false);
    let both = layer()
        .with_writer(io::stderr)
        .with_filter(only(level))
        .and_then(layer().with_writer(to_file).with_filter(only(LevelFilter::DEBUG)));
    let _ = tracing_subscriber::registry().with(both).try_init();

    let runtime = tokio::runtime::Runtime::new().map_err(Stop::refused)?;
    let outcome = runtime.block_on(command);
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

/// From now on, also logs into the state's folder. A run does not depend on its log.
pub fn log_into(folder: &Path) {
    if let Ok(file) = OpenOptions::new().create(true).append(true).open(folder.join("reip.log")) {
        let _ = LOG_FILE.set(file);
    }
}

/// Turns Ctrl-C, a polite kill and a dropped SSH session into a request to stop at a safe point.
pub fn interrupt() -> io::Result<CancellationToken> {
    let token = CancellationToken::new();
    for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
        let (mut signals, token) = (signal(kind)?, token.clone());
        tokio::spawn(async move {
            while signals.recv().await.is_some() {
                token.cancel();
                let _ = writeln!(
                    io::stderr(),
                    "\nStopping at the next safe point. A call under way is never cut off."
                );
            }
        });
    }
    Ok(token)
}
