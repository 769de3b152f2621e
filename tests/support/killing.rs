//! Runs a command to its end, killing it at every step and around every action.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;

use reip::engine::{Event, Job};
use reip::state::Store;
use serde_json::Value;

use super::reip;

/// Starts with `command`, and goes on with `reip resume` after each kill: once as each step
/// begins, once as each action is sent, and once when it has taken effect. Gives the kills.
#[track_caller]
pub fn killed_at_every_step<J: Job>(command: &[&str], is_spared: impl Fn(&str) -> bool) -> usize {
    let (mut command, mut seen) = (command, BTreeSet::new());
    let mut is_first = |event: &Value| {
        let action = event["action"].as_str().unwrap_or_default();
        ["step", "acting", "acted"].iter().any(|kind| event["event"] == *kind)
            && !is_spared(action)
            && seen.insert(format!("{} {} {action}", event["event"], event["step"]))
    };
    for kills in 0..300 {
        if !kill_when::<J>(command, &mut is_first) {
            return kills;
        }
        command = &["resume"];
    }
    panic!("it never finished");
}

/// Whether it was killed. If not, it must have succeeded.
#[track_caller]
pub fn kill_when<J: Job>(command: &[&str], mut is_the_moment: impl FnMut(&Value) -> bool) -> bool {
    let mut child = reip();
    child.args(command).args(["--yes", "--json", "--timeout=4m"]).stdout(Stdio::piped());
    let mut child = child.spawn().unwrap();
    for line in BufReader::new(child.stdout.take().unwrap()).lines() {
        let event: Value = serde_json::from_str(&line.unwrap()).unwrap();
        if is_the_moment(&event) {
            child.kill().unwrap();
            child.wait().unwrap();
            lose_the_reply::<J>();
            return true;
        }
    }
    assert!(child.wait().unwrap().success(), "`reip {}` failed", command.join(" "));
    false
}

/// Makes it as if the kill had come between a write's arrival and its reply, the worst moment.
fn lose_the_reply<J: Job>() {
    let store = Store::<J>::open(Path::new("reip-state.json")).unwrap();
    store
        .update(|state| drop(state.run.journal.pop_if(|last| last.event == Event::Acknowledged)))
        .unwrap();
}
