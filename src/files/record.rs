//! Records which files have been rewritten. After a swap their text cannot show that, because the
//! new addresses are old ones too. The record is in the repository, so that every clone has it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde::{Deserialize, Serialize};

use super::replace::Replacement;
use crate::model::Digest;

pub const FILE: &str = ".reip-rewritten.json";

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Rewritten {
    pub before: Digest,
    pub after: Digest,
}

#[derive(Debug, Default)]
pub struct Records {
    /// By the folder of each record, and then by the path from there.
    folders: BTreeMap<PathBuf, BTreeMap<String, Rewritten>>,
    /// What was written into files that have since been renamed or deleted.
    gone: HashSet<Digest>,
    changed: BTreeSet<PathBuf>,
}

impl Records {
    /// Reads the records in and above the roots.
    pub fn load(roots: &[PathBuf], inside: &[PathBuf]) -> anyhow::Result<Self> {
        let starts: Vec<_> =
            roots.iter().chain(inside).filter_map(|path| path.canonicalize().ok()).collect();
        let folders: BTreeSet<_> = starts.iter().flat_map(|path| path.ancestors()).collect();
        let mut records = Self::default();
        for folder in folders.into_iter().filter(|folder| folder.join(FILE).is_file()) {
            let path = folder.join(FILE);
            let read = || anyhow::Ok(serde_json::from_slice(&fs::read(&path)?)?);
            let files: BTreeMap<String, Rewritten> = read().with_context(|| {
                format!(
                    "cannot tell from {} which files were rewritten before; put back a good copy",
                    path.display()
                )
            })?;
            records.gone.extend(
                files
                    .iter()
                    .filter(|(name, _)| !folder.join(name).exists())
                    .map(|(_, file)| file.after),
            );
            records.folders.insert(folder.to_owned(), files);
        }
        Ok(records)
    }

    /// Whether the file was rewritten, and has not been put back as it was.
    pub fn has(&self, path: &Path, text: &str) -> bool {
        let Some(path) = (!self.folders.is_empty()).then(|| path.canonicalize().ok()).flatten()
        else {
            return false;
        };
        let entry =
            path.ancestors().find_map(|folder| self.folders.get(folder)?.get(&name(&path, folder)));
        let now = Digest::of(text);
        entry.map_or(self.gone.contains(&now), |entry| entry.before != now)
    }

    /// A new record goes to the top of the Git repository, or else into the root.
    pub fn add(&mut self, root: &Path, path: &Path, file: Rewritten) {
        let (Ok(root), Ok(path)) = (root.canonicalize(), path.canonicalize()) else { return };
        let folder = (path.ancestors().find(|folder| self.folders.contains_key(*folder)))
            .or_else(|| path.ancestors().find(|folder| folder.join(".git").exists()))
            .or_else(|| root.ancestors().find(|folder| folder.is_dir()))
            .unwrap_or(&root);
        self.folders.entry(folder.to_owned()).or_default().insert(name(&path, folder), file);
        self.changed.insert(folder.to_owned());
    }

    pub fn replacements(&self) -> impl Iterator<Item = Replacement> {
        self.changed.iter().map(|folder| {
            let (path, files) = (folder.join(FILE), serde_json::json!(self.folders.get(folder)));
            Replacement { old: fs::read(&path).ok(), new: format!("{files:#}\n").into(), path }
        })
    }
}

fn name(path: &Path, folder: &Path) -> String {
    path.strip_prefix(folder).unwrap_or(path).to_string_lossy().into()
}
