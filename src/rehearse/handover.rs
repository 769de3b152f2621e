//! Gets a script into a lab, and its results out again.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use anyhow::Result;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use serde::{Deserialize, Serialize};

use super::{Script, Verdict};
use crate::lab::{self, Scenario};

/// A file without a name, which every process in a lab can open. However those end, nothing of it
/// stays on disk.
#[derive(Debug)]
pub struct Inherited(File);

impl Inherited {
    pub fn new(file: File) -> Result<Self> {
        fcntl(&file, FcntlArg::F_SETFD(FdFlag::empty()))?;
        Ok(Self(file))
    }

    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }
}

#[derive(Serialize, Deserialize)]
struct Order {
    scenario: OsString,
    script: Script,
    keep: Option<PathBuf>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Results {
    pub verdict: Verdict,
    /// All that reip printed, one JSON event a line.
    pub events: String,
}

/// Starts a lab and rehearses in it. A lab that ends early has said why, and leaves only its status.
pub fn rehearse(
    scenario: &Scenario,
    script: Script,
    keep: Option<&Path>,
) -> Result<Result<Results, u8>> {
    let tray = Inherited::new(tempfile::tempfile()?)?;
    let order = Order { scenario: scenario.source.clone(), script, keep: keep.map(Path::to_owned) };
    fs::write(tray.path(), serde_json::to_vec(&order)?)?;
    let own = std::env::current_exe()?;
    let command = [own.into(), "rehearse".into(), "--inside".into(), tray.path().into()];
    // Inside another lab, the logs would otherwise land among that one's.
    let logs = keep.or(lab::work_dir().is_ok().then_some(Path::new("")));
    Ok(match lab::run(&scenario.source, &command, logs)? {
        0 => Ok(serde_json::from_slice(&fs::read(tray.path())?)?),
        status => Err(status),
    })
}

/// The other end, as the lab's command.
pub fn serve(tray: &Path) -> Result<()> {
    let Order { scenario, script, keep } = serde_json::from_slice(&fs::read(tray)?)?;
    let verdict = super::run(&Scenario::load(scenario)?, &script)?;
    if let Some(folder) = keep {
        lab::keep_work_dir(&folder.join("work"))?;
    }
    let events = verdict.runs.iter().map(|run| run.events.as_str()).collect();
    Ok(fs::write(tray, serde_json::to_vec(&Results { verdict, events })?)?)
}
