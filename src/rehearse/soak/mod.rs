//! Many rehearsals under seeded random faults.

mod table;
mod trial;

use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};

pub use table::Table;
use trial::Trial;

use super::Verdict;

/// A run that takes longer has failed.
const LONGEST_RUN: Duration = Duration::from_secs(8 * 60);

#[derive(Debug)]
struct Record {
    trial: Trial,
    /// None if the rehearsal came to no verdict.
    verdict: Option<Verdict>,
}

impl Record {
    fn is_sound(&self) -> bool {
        self.verdict.as_ref().is_some_and(Verdict::is_sound)
    }
}

/// Each failed run leaves a folder in `keep`, with its command, logs, state and verdict.
/// `table.md` there has the results so far.
pub fn run(seeds: Range<u64>, at_once: usize, keep: &Path) -> Result<Table> {
    let runs = stream::iter(seeds).map(|seed| run_one(seed, keep)).buffer_unordered(at_once);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(runs.try_fold(Table::default(), async |mut table, record| {
        table.add(record);
        fs::write(keep.join("table.md"), table.to_string())?;
        Ok(table)
    }))
}

async fn run_one(seed: u64, keep: &Path) -> Result<Record> {
    let (trial, folder) = (Trial::draw(seed)?, keep.join(format!("seed-{seed}")));
    fs::create_dir_all(keep)
        .and_then(|()| fs::create_dir(&folder))
        .with_context(|| format!("cannot make {}; choose another --keep", folder.display()))?;
    let quoted = trial
        .arguments(&[])
        .into_iter()
        .map(|word| if word.contains(' ') { format!("'{word}'") } else { word });
    fs::write(folder.join("command"), format!("reip {}\n", Vec::from_iter(quoted).join(" ")))?;

    let mut rehearsal = tokio::process::Command::new(std::env::current_exe()?)
        .args(trial.arguments(&["--json".into(), format!("--keep={}", folder.display())]))
        .stdin(Stdio::null())
        .stdout(File::create(folder.join("verdict.json"))?)
        .stderr(File::create(folder.join("progress.log"))?)
        .kill_on_drop(true)
        .spawn()?;
    if tokio::time::timeout(LONGEST_RUN, rehearsal.wait()).await.is_err() {
        rehearsal.kill().await?;
    }

    let verdict = serde_json::from_slice(&fs::read(folder.join("verdict.json"))?).ok();
    let record = Record { trial, verdict };
    let _ = writeln!(std::io::stderr(), "{record}");
    if record.is_sound() {
        fs::remove_dir_all(&folder)?;
    }
    Ok(record)
}
