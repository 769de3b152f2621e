//! Replaces files: all of them, or none.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use rayon::prelude::*;
use tempfile::{NamedTempFile, TempDir, TempPath};

use super::file::STDIN;
use crate::model::list;
use crate::state;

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
    /// The file itself. A symbolic link is followed.
    fn target(&self) -> anyhow::Result<Target> {
        ensure!(self.path != Path::new(STDIN), "it is standard input");
        let (path, metadata) = match self.old {
            Some(_) => (fs::canonicalize(&self.path)?, Some(fs::metadata(&self.path)?)),
            None => (std::path::absolute(&self.path)?, None),
        };
        ensure!(metadata.as_ref().is_none_or(fs::Metadata::is_file), "it is not a regular file");
        Ok(Target { path, metadata })
    }

    fn undo(&self) -> anyhow::Result<()> {
        let Some(old) = &self.old else { return Ok(fs::remove_file(&self.path)?) };
        let target = self.target()?;
        let scratch = scratch_in(target.folder())?;
        target.commit(target.stage(&scratch, old)?)
    }

    fn cannot(&self) -> String {
        format!("cannot replace {}", self.path.display())
    }
}

struct Target {
    path: PathBuf,
    metadata: Option<fs::Metadata>,
}

impl Target {
    /// The nearest folder above it that exists.
    fn folder(&self) -> &Path {
        self.path.ancestors().skip(1).find(|folder| folder.is_dir()).unwrap_or(&self.path)
    }

    /// Writes a file that is ready to take its place.
    fn stage(&self, scratch: &TempDir, bytes: &[u8]) -> anyhow::Result<TempPath> {
        let mut new = NamedTempFile::new_in(scratch)?;
        new.write_all(bytes)?;
        if let Some(metadata) = &self.metadata {
            // Only root can give a file away; for anyone else it becomes theirs, as in an editor.
            let _ = fchown(&new, Some(metadata.uid()), Some(metadata.gid()));
        }
        let mode = self.metadata.as_ref().map(fs::Metadata::permissions);
        new.as_file().set_permissions(mode.unwrap_or(Permissions::from_mode(0o644)))?;
        new.as_file().sync_all()?;
        Ok(new.into_temp_path())
    }

    fn commit(&self, staged: TempPath) -> anyhow::Result<()> {
        self.path.parent().filter(|folder| !folder.is_dir()).map_or(Ok(()), fs::create_dir)?;
        staged.persist(&self.path).map_err(|error| error.error.into())
    }
}

fn scratch_in(folder: &Path) -> anyhow::Result<TempDir> {
    state::scratch(&folder.join("any file"))
        .with_context(|| format!("cannot write in {}", folder.display()))
}

/// Nothing is replaced until every new file is on disk, and then each by one rename, in order.
pub fn replace_all(files: &[Replacement]) -> Result<(), ReplaceError> {
    use ReplaceError::{Stuck, Undone};
    let writers =
        rayon::ThreadPoolBuilder::new().num_threads(files.len().clamp(1, WRITERS)).build();
    let writers = writers.map_err(|error| Undone(error.into()))?;
    let targets = files.iter().map(|file| file.target().with_context(|| file.cannot()));
    let targets: Vec<_> = targets.collect::<Result<_, _>>().map_err(Undone)?;
    let folders: BTreeSet<_> = targets.iter().map(Target::folder).collect();
    let scratches = folders.into_par_iter().map(|folder| Ok((folder, scratch_in(folder)?)));
    let scratches: BTreeMap<_, _> =
        writers.install(|| scratches.collect::<anyhow::Result<_>>()).map_err(Undone)?;
    let staged = files.par_iter().zip(&targets).map(|(file, target)| {
        let scratch = scratches.get(target.folder()).context("its folder has changed");
        scratch.and_then(|scratch| target.stage(scratch, &file.new)).with_context(|| file.cannot())
    });
    let staged: Vec<_> = writers.install(|| staged.collect::<Result<_, _>>()).map_err(Undone)?;
    for (done, ((file, target), staged)) in files.iter().zip(&targets).zip(staged).enumerate() {
        let Err(error) = target.commit(staged).with_context(|| file.cannot()) else { continue };
        let stuck = files.iter().take(done).filter(|file| file.undo().is_err());
        let stuck: Vec<_> = stuck.map(|file| file.path.clone()).collect();
        return Err(if stuck.is_empty() { Undone(error) } else { Stuck(error, stuck) });
    }
    Ok(())
}
