//! What the integration tests share: running programs, and running a test inside a lab.
#![allow(dead_code, unused_imports, clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod killing;
#[cfg(target_os = "linux")]
mod lab;
mod process;

use std::time::{Duration, Instant};

pub use killing::{kill_when, killed_at_every_step};
#[cfg(target_os = "linux")]
pub use lab::{Hold, Lab, Member, in_any_lab, in_lab, variant};
pub use process::{Background, Output, reip, run, spawn, tool};

/// Generous, since many labs may share two cores. Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

/// Polls until `look` finds something, and fails the test if it never does.
#[track_caller]
pub fn eventually_some<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline {
        if let Some(found) = look() {
            return found;
        }
        std::thread::sleep(Duration::from_millis(200));
    }
    panic!("waited {PATIENCE:?} in vain until {what}");
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    eventually_some(what, || holds().then_some(()));
}
