//! Fills and frees the operator's disk.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use anyhow::Result;
use nix::mount::{MsFlags, mount};
use nix::sys::statvfs::statvfs;

use crate::lab::host::tools::append;

const FILLER: &str = ".filler";

/// Shrinks the disk first, so that filling it takes next to no memory.
pub fn fill(folder: &Path) -> Result<()> {
    let disk = statvfs(folder)?;
    let used = (disk.blocks() - disk.blocks_free()) * disk.fragment_size();
    resize(folder, &(used + (1 << 20)).to_string())?;
    let mut filler = append(&folder.join(FILLER))?;
    match io::copy(&mut io::repeat(0), &mut filler) {
        Err(error) if error.kind() != ErrorKind::StorageFull => Err(error.into()),
        _ => Ok(()),
    }
}

pub fn free(folder: &Path) -> Result<()> {
    resize(folder, "50%")?;
    Ok(fs::remove_file(folder.join(FILLER))?)
}

fn resize(folder: &Path, size: &str) -> Result<()> {
    let flags = MsFlags::MS_REMOUNT | MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
    Ok(mount(None::<&str>, folder, None::<&str>, flags, Some(&*format!("size={size}")))?)
}
