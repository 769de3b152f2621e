//! Fills and frees the operator's disk.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;

use anyhow::Result;
use nix::mount::{MsFlags, mount};
use nix::sys::statvfs::statvfs;

const BALLAST: &str = ".ballast";

/// Shrinks it first, so that filling it takes next to no memory.
pub fn fill(desk: &Path) -> Result<()> {
    let disk = statvfs(desk)?;
    let used = (disk.blocks() - disk.blocks_free()) * disk.fragment_size();
    resize(desk, &(used + (1 << 20)).to_string())?;
    let mut ballast = File::options().create(true).append(true).open(desk.join(BALLAST))?;
    match io::copy(&mut io::repeat(0), &mut ballast) {
        Err(error) if error.kind() != ErrorKind::StorageFull => Err(error.into()),
        _ => Ok(()),
    }
}

pub fn free(desk: &Path) -> Result<()> {
    resize(desk, "50%")?;
    Ok(fs::remove_file(desk.join(BALLAST))?)
}

fn resize(desk: &Path, size: &str) -> Result<()> {
    let flags = MsFlags::MS_REMOUNT | MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
    Ok(mount(None::<&str>, desk, None::<&str>, flags, Some(&*format!("size={size}")))?)
}
