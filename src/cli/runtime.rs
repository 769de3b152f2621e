//! What a command that talks to a cluster runs in: tokio, the log, and signals.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::path::Path;
use std::sync::OnceLock;

use parking_lot::Mutex;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::Stop;
use super::flags::Common;
use super::terminal::{screen, transcript};

static LOG: Mutex<Log> = Mutex::new(Log::Pending(Vec::new()));

enum Log {
    /// A command that changes nothing leaves no file behind.
    Pending(Vec<u8>),
    Open(File),
}

struct LogWriter;

impl Write for LogWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut *LOG.lock() {
            Log::Pending(pending) => pending.write(bytes),
            Log::Open(file) => file.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn block_on<T>(
    common: &Common,
    command: impl Future<Output = Result<T, Stop>>,
) -> Result<T, Stop> {
    let verbosity = common.verbose;
    // Only reip's own events: those of the libraries below may show what is on the wire.
    let only = |level: LevelFilter| Targets::new().with_target("reip", level);
    let level = [LevelFilter::OFF, LevelFilter::DEBUG]
        .get(usize::from(verbosity))
        .copied()
        .unwrap_or(LevelFilter::TRACE);
    if verbosity > 0 {
        screen::keep_still();
    }
    let layer = || tracing_subscriber::fmt::layer().with_target(false).log_internal_errors(false);
    let both = layer()
        .with_writer(io::stderr)
        .with_filter(only(level))
        .and_then(layer().with_writer(|| LogWriter).with_filter(only(LevelFilter::DEBUG)));
    let _ = tracing_subscriber::registry().with(both).try_init();
    let arguments = Vec::from_iter(std::env::args_os().skip(1));
    tracing::debug!(?arguments, "reip {}", env!("CARGO_PKG_VERSION"));

    let runtime = tokio::runtime::Runtime::new().map_err(Stop::refused)?;
    let outcome = runtime.block_on(command).map_err(|stop| common.invocation().complete_stop(stop));
    if let Err(stop) = &outcome {
        tracing::debug!("error: {}", anstream::adapter::strip_str(&format!("{:#}", stop.cause)));
    }
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

/// Keeps the log and the events in the state's folder. A run depends on neither.
pub fn log_into(folder: &Path) {
    transcript::keep_in(folder);
    let mut log = LOG.lock();
    if let Log::Pending(pending) = &*log
        && let Ok(mut file) =
            OpenOptions::new().create(true).append(true).open(folder.join("reip.log"))
    {
        let _ = file.write_all(pending);
        *log = Log::Open(file);
    }
}

/// Turns Ctrl-C, a polite kill and a dropped SSH session into a request to stop at a safe point.
pub fn interrupt() -> io::Result<CancellationToken> {
    // One for the process, so that whatever follows a run knows of a Ctrl-C too.
    static TOKEN: OnceLock<CancellationToken> = OnceLock::new();
    if let Some(token) = TOKEN.get() {
        return Ok(token.clone());
    }
    let token = TOKEN.get_or_init(CancellationToken::new).clone();
    for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
        let (mut signals, token) = (signal(kind)?, token.clone());
        tokio::spawn(async move {
            while signals.recv().await.is_some() {
                token.cancel();
                screen::say(
                    "\nStopping at the next safe point. A call under way is never cut off.",
                );
            }
        });
    }
    Ok(token)
}
