//! Which files belong to a repository, and which are skipped.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::fmt;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use ignore::WalkBuilder;

use super::{Request, Unread, record};
use crate::model::{count, first_few};
use crate::state::is_scratch;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// A file, link or pipe that the command line names.
    Named,
    /// A file in a folder.
    Found,
    /// A folder, or something in one that is not read. Only its name counts.
    NameOnly,
}

#[derive(Debug)]
pub struct Entry<'a> {
    pub path: PathBuf,
    pub root: &'a Path,
    pub source: Source,
}

/// What is not read, on purpose.
#[derive(Debug, Default)]
pub struct Skipped {
    ignored: BTreeSet<PathBuf>,
    links: BTreeSet<PathBuf>,
    pub(super) binary: BTreeSet<PathBuf>,
}

#[derive(Debug, Default)]
pub struct Tree<'a> {
    /// By root, and then by name.
    pub entries: Vec<Entry<'a>>,
    /// The records of earlier rewrites.
    pub records: Vec<PathBuf>,
    /// The folders in which a killed run may have left drafts.
    pub with_drafts: BTreeSet<PathBuf>,
    pub skipped: Skipped,
    pub unread: Vec<Unread>,
}

impl<'a> Tree<'a> {
    pub fn of(request: &Request<'a>) -> Self {
        let patches = request.mapping.patches().values().map(|patch| request.patch_file(patch));
        let file = request.state_file;
        // A state of format 1 has its folder at NAME.d, whatever its own extension.
        let state = [file.to_owned(), crate::state::folder_for(file), file.with_extension("d")];
        let own = patches.chain(state).chain([request.mapping_file.to_owned()]);
        let own: Vec<_> = own.filter_map(|path| path.canonicalize().ok()).collect();
        let mut tree = Self::default();
        for root in request.roots {
            let is_mapping = || {
                root.canonicalize().is_ok_and(|path| {
                    request.mapping_file.canonicalize().is_ok_and(|own| own == path)
                })
            };
            if root.is_dir() {
                tree.add_folder(root, &own);
            } else if !is_mapping() {
                let file = root.canonicalize().unwrap_or_default();
                tree.with_drafts.extend(file.parent().map(Path::to_owned));
                tree.entries.push(Entry { path: root.clone(), root, source: Source::Named });
            }
        }
        tree
    }

    /// `own` are the files that describe the move, and so hold old addresses on purpose.
    fn add_folder(&mut self, root: &'a Path, own: &[PathBuf]) {
        let real_root = root.canonicalize().unwrap_or_default();
        let own: HashSet<_> = own
            .iter()
            .filter_map(|path| Some(root.join(path.strip_prefix(&real_root).ok()?)))
            .collect();
        let is_wanted = move |path: &Path| {
            let name = path.file_name().unwrap_or_default();
            let is_own = name.as_bytes().starts_with(b"reip-state") || is_scratch(name);
            name != ".git" && !is_own && !own.contains(path)
        };
        let filter = is_wanted.clone();
        let walk = WalkBuilder::new(root)
            .hidden(false)
            .ignore(false)
            .require_git(false)
            .filter_entry(move |entry| filter(entry.path()))
            .build();
        let (mut found, mut ignored) = (Vec::new(), HashSet::new());
        for entry in walk {
            match entry {
                Ok(entry) => {
                    let kind = entry.file_type();
                    ignored.remove(entry.path());
                    if entry.depth() == 0 || kind.is_some_and(|kind| kind.is_dir()) {
                        for child in fs::read_dir(entry.path()).into_iter().flatten().flatten() {
                            if is_scratch(&child.file_name()) {
                                self.with_drafts.insert(entry.path().to_owned());
                            }
                            ignored.extend(Some(child.path()).filter(|path| is_wanted(path)));
                        }
                    }
                    found.push((entry.into_path(), kind));
                }
                // A line of a .gitignore that is no pattern hides nothing.
                Err(error) if !error.is_io() => {}
                Err(error) => {
                    self.unread.push(Unread::new(root, format!("cannot be read in full: {error}")))
                }
            }
        }
        for path in read_though_ignored(root, &ignored).into_iter().filter(|path| is_wanted(path)) {
            ignored.remove(&path);
            found.extend(
                path.symlink_metadata().ok().map(|metadata| (path, Some(metadata.file_type()))),
            );
        }
        self.records.extend(ignored.extract_if(|path| path.ends_with(record::FILE)));
        self.skipped.ignored.extend(ignored);
        found.sort_by_cached_key(|(path, _)| sort_key(path));
        found.dedup_by(|(a, _), (b, _)| a == b);
        for (path, kind) in found {
            let is_file = kind.is_some_and(|kind| kind.is_file());
            if path.ends_with(record::FILE) {
                self.records.push(path);
                continue;
            } else if is_file && is_bare_draft(&path) {
                let cause = "looks like a copy that an interrupted reip left, and may hold keys; \
                             delete it, and do not commit it";
                self.unread.push(Unread::new(&path, cause));
                continue;
            } else if !is_file && !path.is_dir()
                || kind.is_some_and(|kind| kind.is_symlink()) && path != root
            {
                self.skipped.links.insert(path.clone());
            }
            self.entries.push(Entry {
                path,
                root,
                source: if is_file { Source::Found } else { Source::NameOnly },
            });
        }
    }
}

/// Earlier releases wrote their drafts as `.reip-` and six random characters. Nothing proves that
/// such a file is not the user's, so it is named and not deleted.
fn is_bare_draft(path: &Path) -> bool {
    let random = path.file_name().and_then(|name| name.as_bytes().strip_prefix(b".reip-"));
    random.is_some_and(|random| {
        random.len() == 6
            && random.iter().all(u8::is_ascii_alphanumeric)
            && !random.iter().all(u8::is_ascii_lowercase)
    })
}

/// Sorts as paths do, but faster.
fn sort_key(path: &Path) -> Vec<u8> {
    path.as_os_str().as_bytes().iter().map(|byte| if *byte == b'/' { 0 } else { *byte }).collect()
}

/// The files that count although a .gitignore lists them: those that Git tracks, and those directly
/// in a folder that was asked for and is not the whole repository.
fn read_though_ignored(root: &Path, ignored: &HashSet<PathBuf>) -> Vec<PathBuf> {
    if ignored.is_empty() {
        return Vec::new();
    }
    let is_part = !root.join(".git").exists();
    let asked_for =
        ignored.iter().filter(|path| is_part && path.parent() == Some(root) && path.is_file());
    // A repository's config can name a program as its `fsmonitor`.
    let arguments = "-c core.fsmonitor=false ls-files -z --cached --ignored --exclude-standard";
    // Without Git or a repository, the files stay among those that are named as not read.
    let listed = Command::new("git").args(arguments.split(' ')).current_dir(root).output();
    let listed = listed.map(|output| output.stdout).unwrap_or_default();
    let tracked = listed.split(|byte| *byte == 0).filter(|name| !name.is_empty());
    tracked.map(|name| root.join(OsStr::from_bytes(name))).chain(asked_for.cloned()).collect()
}

/// A line for each cause, or nothing.
impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (paths, noun, cause) in [
            (&self.ignored, "path", " that Git ignores"),
            (&self.binary, "binary file", ""),
            (&self.links, "path", " to a link, pipe or device"),
        ] {
            if !paths.is_empty() {
                let names = first_few(paths.iter().map(|path| super::finding::shown(path)));
                writeln!(f, "Not read: {}{cause}: {names}", count(paths.len(), noun))?;
            }
        }
        Ok(())
    }
}
