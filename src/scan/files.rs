//! Walks files and folders as Git would.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use ignore::{DirEntry, WalkBuilder};

use super::{Leftover, Matcher, content};

/// What a scan comes across, in the order of the files' names.
#[derive(Debug)]
pub enum Event<'a> {
    /// In a line, counted from 1, or else in the name of the file or folder.
    Leftover {
        path: &'a Path,
        line: Option<u64>,
        leftover: Leftover,
    },
    /// A text file has been read to its end.
    Scanned,
    Unreadable(ScanError),
}

#[derive(Debug, thiserror::Error)]
pub enum ScanError {
    #[error("cannot read {}: {error}", path.display())]
    File { path: PathBuf, error: io::Error },
    #[error(transparent)]
    Folder(ignore::Error),
}

/// Scans a file, or a folder as Git would see it. The mapping's own file is no leftover.
pub fn scan(matcher: &Matcher, root: &Path, mapping_file: &Path, mut report: impl FnMut(Event)) {
    let mapping_file = fs::canonicalize(mapping_file).ok();
    let is_mapping = |path: &Path| {
        mapping_file.as_ref().is_some_and(|own| fs::canonicalize(path).is_ok_and(|p| p == *own))
    };
    let walk = WalkBuilder::new(root)
        .hidden(false)
        .ignore(false)
        .require_git(false)
        .filter_entry(|entry| !is_record_of_the_past(entry))
        .sort_by_file_name(Ord::cmp)
        .build();
    for entry in walk {
        match entry {
            Ok(entry) if is_mapping(entry.path()) => {}
            Ok(entry) => visit(matcher, &entry, &mut report),
            // A line of a .gitignore that is no pattern hides nothing.
            Err(error) if !error.is_io() => {}
            Err(error) => report(Event::Unreadable(ScanError::Folder(error))),
        }
    }
}

fn is_record_of_the_past(entry: &DirEntry) -> bool {
    let name = entry.file_name().as_encoded_bytes();
    name == b".git" || name.starts_with(b"reip-state")
}

fn visit(matcher: &Matcher, entry: &DirEntry, report: &mut impl FnMut(Event)) {
    let path = entry.path();
    for leftover in matcher.in_name(&entry.file_name().to_string_lossy()) {
        report(Event::Leftover { path, line: None, leftover });
    }
    // Links, pipes and devices are read only when they are asked for by name.
    let is_asked_for = entry.depth() == 0 && !path.is_dir();
    if !is_asked_for && !entry.file_type().is_some_and(|kind| kind.is_file()) {
        return;
    }
    let found = |line, leftover| report(Event::Leftover { path, line: Some(line), leftover });
    match File::open(path).and_then(|file| content::scan(matcher, file, found)) {
        Ok(content::Kind::Text) => report(Event::Scanned),
        Ok(content::Kind::Binary) => {}
        Err(error) => report(Event::Unreadable(ScanError::File { path: path.to_owned(), error })),
    }
}
