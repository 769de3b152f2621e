//! What Git knows about the files in a folder. Without Git or a repository, it knows nothing.

use std::ffi::OsStr;
use std::io::{Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The files that Git tracks although a .gitignore lists them.
pub fn tracked_and_ignored(folder: &Path) -> Vec<PathBuf> {
    let names = ask(folder, "ls-files -z --cached --ignored --exclude-standard", None);
    names.iter().map(|name| folder.join(OsStr::from_bytes(name))).collect()
}

pub fn submodules(folder: &Path) -> Vec<PathBuf> {
    let entries = ask(folder, "ls-files -z --stage", None);
    let links = entries.iter().filter(|entry| entry.starts_with(b"160000 "));
    let names = links.filter_map(|entry| entry.splitn(2, |byte| *byte == b'\t').nth(1));
    names.map(|name| folder.join(OsStr::from_bytes(name))).collect()
}

/// Those of `files` in `folder` that a .gitattributes calls binary.
pub fn binary<'a>(folder: &Path, files: impl Iterator<Item = &'a Path>) -> Vec<PathBuf> {
    let names = files.filter_map(|file| file.strip_prefix(folder).ok());
    let names: Vec<_> = names.map(|name| name.as_os_str().as_bytes()).collect();
    let answers = ask(folder, "check-attr -z --stdin binary", Some(&names.join(&0)));
    let marked = answers.as_chunks().0.iter().filter(|[_, _, state]| state == b"set");
    marked.map(|[name, ..]| folder.join(OsStr::from_bytes(name))).collect()
}

/// The fields of Git's answer.
fn ask(folder: &Path, arguments: &str, input: Option<&[u8]>) -> Vec<Vec<u8>> {
    let run = || {
        let mut git = Command::new("git");
        // A repository's config can name a program as its `fsmonitor`.
        git.args(["-c", "core.fsmonitor=false"]).args(arguments.split(' ')).current_dir(folder);
        if let Some(input) = input {
            let mut file = tempfile::tempfile()?;
            file.write_all(input)?;
            file.rewind()?;
            git.stdin(file);
        }
        git.output()
    };
    let answer = run().map(|output| output.stdout).unwrap_or_default();
    answer.split(|byte| *byte == 0).filter(|field| !field.is_empty()).map(Vec::from).collect()
}
