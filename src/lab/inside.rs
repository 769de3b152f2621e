//! For a command that runs in a lab.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::fault::Strike;
use super::world::Files;
use super::{Audit, Power, Request};

pub fn mapping() -> Result<PathBuf> {
    Ok(Files::from_env()?.mapping())
}

/// An empty folder on a disk of its own, which ends with the lab.
pub fn desk() -> Result<PathBuf> {
    Ok(Files::from_env()?.desk())
}

pub fn keep_desk(to: &Path) -> Result<()> {
    copy(&desk()?, to).with_context(|| format!("cannot keep the state in {}", to.display()))
}

pub fn audit() -> Result<Audit> {
    Ok(serde_json::from_str(&Request::Audit.ask()?)?)
}

/// The faults so far.
pub fn strikes() -> Result<Vec<Strike>> {
    Ok(serde_json::from_str(&Request::Strikes.ask()?)?)
}

/// Runs `work` while every member is written to, and then checks those writes.
pub fn under_writer<T>(work: impl FnOnce() -> T) -> Result<(T, Audit)> {
    Request::Writer { state: Power::On }.ask()?;
    let outcome = work();
    Request::Writer { state: Power::Off }.ask()?;
    Ok((outcome, audit()?))
}

fn copy(from: &Path, to: &Path) -> std::io::Result<()> {
    if !from.is_dir() {
        return fs::copy(from, to).map(drop);
    }
    fs::create_dir_all(to)?;
    fs::set_permissions(to, from.metadata()?.permissions())?;
    fs::read_dir(from)?.try_for_each(|entry| {
        let entry = entry?;
        copy(&entry.path(), &to.join(entry.file_name()))
    })
}
