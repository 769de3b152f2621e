//! One command in one fresh lab.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::time::Instant;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use serde_json::{Value, json};

use crate::floor::{alone, election, floor};

/// The first argument with which this program, inside a lab, measures a command.
pub const METER: &str = "meter";

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[derive(Clone, Debug)]
pub struct Trial {
    pub seconds: f64,
    pub floor: f64,
    /// How long etcd had one member.
    pub alone: f64,
    pub longest_gap: f64,
    /// How much of it etcd spent waiting for its election timer, which is random.
    pub election: f64,
    pub lost: u64,
    pub members: usize,
    pub kept_member_ids: bool,
    pub peak_megabytes: f64,
    /// How long `prelude`'s last `meter` took.
    pub prelude_seconds: f64,
    /// How long the first snapshot of a reip run took, with its checks and its sync.
    pub snapshot_seconds: f64,
}

/// Runs the shell commands `prelude` and then, under the writer, `command`. Both may use `$REIP`
/// and `$METER`.
pub fn trial(scenario: &str, mapping: &str, prelude: &str, command: &str) -> Result<Trial> {
    let folder = tempfile::tempdir()?;
    let path = |name: &str| folder.path().join(name);
    fs::write(path("scenario.yaml"), scenario)?;
    fs::write(path("mapping.yaml"), mapping)?;
    let script = format!(
        "set -e; {prelude}; \"$REIP\" lab audit >before.json
         \"$REIP\" lab write -o after.json -- \"$METER\" {METER} run.json {command} >events"
    );
    let tools = [Path::new(ROOT).join(".tools/bin")];
    let output = Command::new(env!("CARGO_BIN_EXE_reip"))
        .args(["lab", "run", ".", "--", "bash", "-c", &script])
        .current_dir(&folder)
        .env(
            "PATH",
            env::join_paths(
                tools.into_iter().chain(env::split_paths(&env::var_os("PATH").unwrap_or_default())),
            )?,
        )
        .env("REIP", env!("CARGO_BIN_EXE_reip"))
        .env("METER", env::current_exe()?)
        .env("BY_HAND", Path::new(ROOT).join("benches/moves/by-hand.sh"))
        .env("REIP_LAB_LOGS", path("logs"))
        .output()?;
    ensure!(
        output.status.success(),
        "`{command}` failed:\n{}",
        String::from_utf8_lossy(&output.stderr)
    );

    let read = |name: &str| {
        fs::read(path(name))
            .ok()
            .and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok())
            .unwrap_or_default()
    };
    let (before, after, run) = (read("before.json"), read("after.json"), read("run.json"));
    let number = |value: &Value| value.as_f64().context("the audit lacks a figure");
    let ids = |audit: &Value| -> BTreeSet<String> {
        audit["etcd"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(_, member)| member["id"].to_string())
            .collect()
    };
    ensure!(
        ids(&after).len() == ids(&before).len(),
        "`{command}` did not end with all members: {after}"
    );
    let events: Vec<Value> = fs::read_to_string(path("events"))?
        .lines()
        .filter_map(|line| serde_json::from_str(line).ok())
        .collect();
    let first = |kind: &str| {
        events
            .iter()
            .find(|event| event["event"] == kind)
            .and_then(|event| event["elapsed"].as_f64())
            .unwrap_or_default()
    };
    let log = fs::read_to_string(path("logs/lab.log"))?;
    Ok(Trial {
        seconds: number(&run["seconds"])?,
        floor: floor(&log),
        alone: alone(&log),
        longest_gap: number(&after["writes"]["longest_gap"])?,
        election: election(&fs::read_to_string(path("logs/cp1-etcd.log"))?).unwrap_or_default(),
        lost: after["loss"]["lost"].as_u64().context("the audit lacks the loss")?,
        members: ids(&after).len(),
        kept_member_ids: ids(&before) == ids(&after),
        peak_megabytes: number(&run["kilobytes"])? / 1024.0,
        prelude_seconds: read("prelude.json")["seconds"].as_f64().unwrap_or_default(),
        snapshot_seconds: first("acted") - first("acting"),
    })
}

/// `FILE COMMAND…`: runs the command, and writes its time and peak memory to the file.
pub fn meter(words: &[String]) -> Result<()> {
    let [file, program, arguments @ ..] = words else {
        anyhow::bail!("expected a file and a command")
    };
    let started = Instant::now();
    ensure!(Command::new(program).args(arguments).status()?.success(), "{program} failed");
    let (seconds, kilobytes) =
        (started.elapsed().as_secs_f64(), getrusage(UsageWho::RUSAGE_CHILDREN)?.max_rss());
    Ok(fs::write(file, json!({ "seconds": seconds, "kilobytes": kilobytes }).to_string())?)
}
