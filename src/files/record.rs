//! Records which files a move has rewritten. After a swap their text cannot show that, because the
//! new addresses are old ones too. The record is in the repository, so that every clone has it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde::{Deserialize, Serialize};

use super::finding::shown;
use super::kind::Kind;
use super::replace::Replacement;
use super::{Request, TextFile, edit, talos};
use crate::config;
use crate::mapping::search::{Leftover, Matcher};
use crate::mapping::{Mapping, New};
use crate::model::{Digest, TOKEN_FLAGS};

pub const FILE: &str = ".reip-rewritten.json";

/// Each as `OLD -> NEW`.
type Pairs = BTreeSet<String>;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Rewritten {
    pub before: Digest,
    pub after: Digest,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Stored {
    Moves {
        moves: Vec<Move>,
    },
    /// The first format, which does not say what the move was.
    Files(BTreeMap<String, Rewritten>),
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Move {
    pairs: Option<Pairs>,
    /// By the path from the record's folder.
    files: BTreeMap<String, Rewritten>,
    /// The pairs of the present mapping that it has made. `None` if it is another move.
    #[serde(skip)]
    done: Option<Pairs>,
    /// What it wrote into files that have since been renamed or deleted.
    #[serde(skip)]
    gone: HashSet<Digest>,
}

/// What the present move has done to a file already.
pub struct Done<'a> {
    mapping: &'a Mapping,
    pairs: Vec<&'a Pairs>,
}

impl Done<'_> {
    /// Whether this value only looks old. A pair that the mapping has gained since is still to do.
    pub fn explains(&self, leftover: &Leftover) -> bool {
        let pair = self.mapping.pair_for(leftover.old).map(ToString::to_string);
        let is_done =
            |done: &&Pairs| pair.as_ref().map_or(!done.is_empty(), |it| done.contains(it));
        leftover.also_new && self.pairs.iter().any(is_done)
    }
}

#[derive(Debug)]
pub struct Records<'a> {
    mapping: &'a Mapping,
    pairs: Pairs,
    /// By the folder of each record.
    folders: BTreeMap<PathBuf, Vec<Move>>,
    changed: BTreeSet<PathBuf>,
    pub warnings: Vec<String>,
}

impl<'a> Records<'a> {
    /// Reads the records in and above the roots.
    pub fn load(request: &Request<'a>, inside: &[PathBuf]) -> anyhow::Result<Self> {
        let starts = request.roots.iter().chain(inside);
        let starts: Vec<_> = starts.filter_map(|path| path.canonicalize().ok()).collect();
        let folders: BTreeSet<_> = starts.iter().flat_map(|path| path.ancestors()).collect();
        let moving = request.mapping.pairs().iter().filter(|pair| pair.new != New::Keep);
        let mut records = Self {
            mapping: request.mapping,
            pairs: moving.map(ToString::to_string).collect(),
            folders: BTreeMap::new(),
            changed: BTreeSet::new(),
            warnings: Vec::new(),
        };
        for folder in folders.into_iter().filter(|folder| folder.join(FILE).is_file()) {
            let path = folder.join(FILE);
            let read = || {
                let bytes = fs::read(&path)?;
                anyhow::Ok(serde_json::from_str(&encoding_rs::UTF_8.decode(&bytes).0)?)
            };
            let stored = read().with_context(|| {
                format!(
                    "cannot tell from {} which files were rewritten before; put back a good copy",
                    path.display()
                )
            })?;
            let mut moves = match stored {
                Stored::Moves { moves } => moves,
                Stored::Files(files) => vec![Move { files, ..Move::default() }],
            };
            for past in &mut moves {
                let gone = past.files.iter().filter(|(name, _)| !folder.join(name).exists());
                past.gone = gone.map(|(_, file)| file.after).collect();
                past.done = match &past.pairs {
                    // One shared pair is enough: the mapping may have been corrected since.
                    Some(pairs) => Some(pairs & &records.pairs).filter(|done| !done.is_empty()),
                    None => records.done_by_unnamed(folder, past),
                };
            }
            records.folders.insert(folder.to_owned(), moves);
        }
        Ok(records)
    }

    /// A record without pairs is of this move if undoing the mapping gives a file as it was before.
    fn done_by_unnamed(&mut self, folder: &Path, past: &Move) -> Option<Pairs> {
        if !Matcher::new(self.mapping).has_ambiguous_pairs() {
            return None;
        }
        let reversed = self.mapping.reversed();
        let (matcher, mut was_tried) = (Matcher::new(&reversed), false);
        for (name, entry) in &past.files {
            let path = folder.join(name);
            let Some(Ok(file)) = path.is_file().then(|| TextFile::read(&path)) else { continue };
            let text = file.text();
            // Neither encrypting nor pinning the token issuer can be undone.
            if Digest::of(text) != entry.after
                || matches!(Kind::of(&path, text), Kind::Sops(_))
                || TOKEN_FLAGS.iter().any(|flag| text.contains(flag))
            {
                continue;
            }
            let as_config = talos::parse(text).ok().flatten();
            let as_config = as_config.and_then(|now| config::rewrite(&now, &reversed).ok());
            if as_config.is_some_and(|undone| Digest::of(undone.config.text()) == entry.before)
                || Digest::of(edit::edit(&matcher, text, None).text) == entry.before
            {
                return Some(self.pairs.clone());
            }
            was_tried = true;
        }
        let doubt =
            if was_tried { "seems to be of another move" } else { "does not name its move" };
        self.warnings.push(format!(
            "{} {doubt}, and the files that it lists are not rewritten; if it is of an earlier move, delete it",
            shown(&folder.join(FILE))
        ));
        Some(if was_tried { Pairs::new() } else { self.pairs.clone() })
    }

    /// `None` unless this move has rewritten the file, and it has not been put back as it was.
    pub fn done(&self, path: &Path, text: &str) -> Option<Done<'_>> {
        let path = (!self.folders.is_empty()).then(|| path.canonicalize().ok())??;
        let (now, mut pairs) = (Digest::of(text), Vec::new());
        for (folder, moves) in &self.folders {
            let name = path.starts_with(folder).then(|| name(&path, folder));
            let has_it = |past: &&Move| {
                let entry = name.as_ref().and_then(|name| past.files.get(name));
                entry.map_or(past.gone.contains(&now), |entry| entry.before != now)
            };
            pairs.extend(moves.iter().filter(has_it).filter_map(|past| past.done.as_ref()));
        }
        (!pairs.is_empty()).then_some(Done { mapping: self.mapping, pairs })
    }

    /// A new record goes to the top of the Git repository, or else into the root.
    pub fn add(&mut self, root: &Path, path: &Path, file: Rewritten) {
        let (Ok(root), Ok(path)) = (root.canonicalize(), path.canonicalize()) else { return };
        let folder = (path.ancestors().find(|folder| self.folders.contains_key(*folder)))
            .or_else(|| path.ancestors().find(|folder| folder.join(".git").exists()))
            .or_else(|| root.ancestors().find(|folder| folder.is_dir()))
            .unwrap_or(&root);
        let moves = self.folders.entry(folder.to_owned()).or_default();
        let is_present = |past: &Move| past.pairs.as_ref() == Some(&self.pairs);
        if !moves.iter().any(is_present) {
            moves.push(Move { pairs: Some(self.pairs.clone()), ..Move::default() });
        }
        for present in moves.iter_mut().filter(|past| is_present(past)) {
            present.files.insert(name(&path, folder), file);
        }
        self.changed.insert(folder.to_owned());
    }

    pub fn replacements(&self) -> impl Iterator<Item = Replacement> {
        self.changed.iter().map(|folder| {
            let record = serde_json::json!({"moves": self.folders.get(folder)});
            let path = folder.join(FILE);
            Replacement { old: fs::read(&path).ok(), new: format!("{record:#}\n").into(), path }
        })
    }
}

fn name(path: &Path, folder: &Path) -> String {
    path.strip_prefix(folder).unwrap_or(path).to_string_lossy().into()
}
