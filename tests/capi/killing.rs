//! Runs a command to its end, killing it at every step and around every action.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use reip::capi::Runbook;
use reip::engine::Event;
use reip::state::Store;
use serde_json::Value;

use crate::lab::{operate, words};
use crate::support::{Output, reip};

const AMPLE: &str = "2m";

#[track_caller]
pub fn killed_at_every_step(command: &str) {
    killed_until_it_stops(command).success();
    operate("verify").success();
}

#[track_caller]
pub fn killed_until_it_stops(command: &str) -> Output {
    killed_until(command, AMPLE, |_| true)
}

/// For a wait that cannot end. On a slow machine others time out too, and are resumed.
#[track_caller]
pub fn killed_until_stuck(command: &str, why: &str, is_stuck: impl Fn() -> bool) -> Output {
    let is_it = |output: &Output| output.ok() || output.stderr.contains(why) && is_stuck();
    killed_until(command, "1s", is_it).exits(1).says("gave up after")
}

/// Starts with `command`, and goes on with `reip resume` after each kill: once as each step
/// begins, once as each action is sent, and once when it has taken effect.
#[track_caller]
fn killed_until(command: &str, timeout: &str, is_the_end: impl Fn(&Output) -> bool) -> Output {
    let (mut command, mut seen, mut last) = (command, BTreeSet::new(), None);
    let mut is_first = |event: &Value| {
        let action = event["action"].as_str().unwrap_or_default();
        // These change nothing, and their text depends on the moment.
        let action = if action.starts_with("replaced ") { "replaced" } else { action };
        ["step", "acting", "acted"].iter().any(|kind| event["event"] == *kind)
            && seen.insert(format!("{} {} {action}", event["event"], event["step"]))
    };
    let deadline = Instant::now() + Duration::from_secs(600);
    while Instant::now() < deadline {
        match run(command, timeout, &mut is_first) {
            Some(output) if is_the_end(&output) => {
                assert!(!seen.is_empty(), "it was never killed: {output}");
                return output;
            }
            output => last = output.or(last),
        }
        command = "resume";
    }
    panic!("it never came to its end: {last:#?}");
}

/// Whether it was killed. If not, it must have succeeded.
#[track_caller]
pub fn kill_when(command: &str, is_the_moment: impl FnMut(&Value) -> bool) -> bool {
    run(command, AMPLE, is_the_moment).map(Output::success).is_none()
}

/// `None` if it was killed.
fn run(
    command: &str,
    timeout: &str,
    mut is_the_moment: impl FnMut(&Value) -> bool,
) -> Option<Output> {
    let mut child = reip();
    child.args(words(command)).args(["--yes", "--json", "--timeout", timeout]);
    let mut child = child.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut events = BufReader::new(child.stdout.take().unwrap()).lines();
    if events.any(|line| is_the_moment(&serde_json::from_str(&line.unwrap()).unwrap())) {
        child.kill().unwrap();
    }
    let ended = child.wait_with_output().unwrap();
    let Some(status) = ended.status.code() else {
        lose_the_reply();
        return None;
    };
    let stderr = String::from_utf8_lossy(&ended.stderr).into();
    Some(Output { command: format!("reip {command}"), status, stdout: String::new(), stderr })
}

/// Makes it as if the kill had come between a write's arrival and its reply, the worst moment.
fn lose_the_reply() {
    let store = Store::<Runbook>::open(Path::new("reip-state.json")).unwrap();
    store
        .update(|state| drop(state.run.journal.pop_if(|last| last.event == Event::Acknowledged)))
        .unwrap();
}
