//! Runs a command to its end, killing it at every step and around every action.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;

use reip::capi::Campaign;
use reip::state::{Event, Store};
use serde_json::Value;

use crate::lab::{operate, words};
use crate::support::reip;

/// Starts with `command`, and goes on with `reip resume` after each kill: once as each step
/// begins, once as each action is sent, and once when it has taken effect.
#[track_caller]
pub fn killed_at_every_step(command: &str) {
    let (mut command, mut seen) = (command, BTreeSet::new());
    let mut is_first = |event: &Value| {
        let action = event["action"].as_str().unwrap_or_default();
        // These change nothing, and their text depends on the moment.
        let action = if action.starts_with("replaced ") { "replaced" } else { action };
        ["step", "acting", "acted"].iter().any(|kind| event["event"] == *kind)
            && seen.insert(format!("{} {} {action}", event["event"], event["step"]))
    };
    for _ in 0..300 {
        if !kill_when(command, &mut is_first) {
            operate("verify").success();
            return assert!(seen.len() >= 3, "it was killed only at {seen:?}");
        }
        command = "resume";
    }
    panic!("it never finished");
}

/// Whether it was killed. If not, it must have succeeded.
#[track_caller]
pub fn kill_when(command: &str, mut is_the_moment: impl FnMut(&Value) -> bool) -> bool {
    let mut child = reip();
    child.args(words(command)).args(["--yes", "--json", "--timeout=2m"]).stdout(Stdio::piped());
    let mut child = child.spawn().unwrap();
    for line in BufReader::new(child.stdout.take().unwrap()).lines() {
        let event: Value = serde_json::from_str(&line.unwrap()).unwrap();
        if is_the_moment(&event) {
            child.kill().unwrap();
            child.wait().unwrap();
            lose_the_reply();
            return true;
        }
    }
    assert!(child.wait().unwrap().success(), "`reip {command}` failed");
    false
}

/// Makes it as if the kill had come between a write's arrival and its reply, the worst moment.
fn lose_the_reply() {
    let store = Store::<Campaign>::open(Path::new("reip-state.json")).unwrap();
    store
        .update(|state| drop(state.run.journal.pop_if(|last| last.event == Event::Acknowledged)))
        .unwrap();
}
