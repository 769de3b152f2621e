//! Replaces files: all of them, or none.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use rayon::prelude::*;
use tempfile::{NamedTempFile, TempPath};

use super::file::STDIN;
use crate::model::list;

/// A disk syncs many files in about the time of one, if it is asked for them at once.
const WRITERS: usize = 32;

pub struct Replacement {
    pub path: PathBuf,
    /// `None` for a file that does not exist yet.
    pub old: Option<Vec<u8>>,
    pub new: Vec<u8>,
}

#[derive(Debug, thiserror::Error)]
pub enum ReplaceError {
    #[error("{0:#}; no file was changed")]
    Undone(anyhow::Error),
    #[error("{:#}; these stay rewritten: {}", .0, list(.1.iter().map(|path| path.display())))]
    Stuck(anyhow::Error, Vec<PathBuf>),
}

impl Replacement {
    /// Writes `bytes` beside the file, ready to take its place. A symbolic link is followed.
    fn stage(&self, bytes: &[u8]) -> anyhow::Result<Staged> {
        ensure!(self.path != Path::new(STDIN), "it is standard input");
        let (target, metadata) = match self.old {
            Some(_) => (fs::canonicalize(&self.path)?, Some(fs::metadata(&self.path)?)),
            None => (std::path::absolute(&self.path)?, None),
        };
        ensure!(metadata.as_ref().is_none_or(fs::Metadata::is_file), "it is not a regular file");
        let folder = target.ancestors().skip(1).find(|folder| folder.is_dir());
        let mut new = NamedTempFile::with_prefix_in(".reip-", folder.unwrap_or(&target))?;
        new.write_all(bytes)?;
        if let Some(metadata) = &metadata {
            // Only root can give a file away; for anyone else it becomes theirs, as in an editor.
            let _ = fchown(&new, Some(metadata.uid()), Some(metadata.gid()));
        }
        new.as_file().set_permissions(
            metadata.map_or(Permissions::from_mode(0o644), |old| old.permissions()),
        )?;
        new.as_file().sync_all()?;
        Ok(Staged { new: new.into_temp_path(), target })
    }

    fn undo(&self) -> anyhow::Result<()> {
        match &self.old {
            Some(old) => self.stage(old)?.commit(),
            None => Ok(fs::remove_file(&self.path)?),
        }
    }
}

struct Staged {
    new: TempPath,
    target: PathBuf,
}

impl Staged {
    fn commit(self) -> anyhow::Result<()> {
        self.target.parent().filter(|folder| !folder.is_dir()).map_or(Ok(()), fs::create_dir)?;
        self.new.persist(&self.target).map_err(|error| error.error.into())
    }
}

/// Nothing is replaced until every new file is on disk, and then each by one rename, in order.
pub fn replace_all(files: &[Replacement]) -> Result<(), ReplaceError> {
    let cannot = |file: &Replacement| format!("cannot replace {}", file.path.display());
    let stage = |file: &Replacement| file.stage(&file.new).with_context(|| cannot(file));
    let writers =
        rayon::ThreadPoolBuilder::new().num_threads(files.len().clamp(1, WRITERS)).build();
    let writers = writers.map_err(|error| ReplaceError::Undone(error.into()))?;
    let staged: anyhow::Result<Vec<_>> = writers.install(|| files.par_iter().map(stage).collect());
    for (done, (staged, file)) in
        staged.map_err(ReplaceError::Undone)?.into_iter().zip(files).enumerate()
    {
        let Err(error) = staged.commit().with_context(|| cannot(file)) else { continue };
        let stuck = files.iter().take(done).filter(|file| file.undo().is_err());
        let stuck: Vec<_> = stuck.map(|file| file.path.clone()).collect();
        return Err(match stuck.is_empty() {
            true => ReplaceError::Undone(error),
            false => ReplaceError::Stuck(error, stuck),
        });
    }
    Ok(())
}
