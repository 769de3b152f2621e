//! Reads the files that several commands take.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::terminal::screen;
use crate::mapping::{MAX_BYTES, Mapping};
use crate::model::{Stop, decode, first_few};
use crate::talos_move::commands::Wanted;

/// Reads a mapping file, or a pipe. One byte past the limit is enough to refuse it.
pub fn mapping(path: &Path) -> Result<Mapping, Stop> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read the mapping {}", path.display()))
        .map_err(Stop::refused)?;
    let mapping = Mapping::parse(&path.display().to_string(), &bytes).map_err(Stop::refused)?;
    if !mapping.unused().is_empty() {
        let values = mapping
            .unused()
            .iter()
            .map(|unused| format!("{} on line {}", unused.value, unused.line));
        let (path, values) = (path.display(), first_few(values));
        screen::say(&format!("warning: {path}: not part of any pair, and not used: {values}"));
    }
    Ok(mapping)
}

/// Likewise, with the patches that it names.
pub fn wanted(path: &Path) -> Result<Wanted, Stop> {
    let (mapping, folder) = (mapping(path)?, path.parent().unwrap_or(Path::new("")));
    let read = |(node, path): (&String, &PathBuf)| {
        let path = folder.join(path);
        let decoded = || anyhow::Ok(decode(&std::fs::read(&path)?)?.0.into_owned());
        let text = decoded()
            .with_context(|| format!("cannot read the patch for {node}, {}", path.display()))?;
        anyhow::Ok((node.clone(), text))
    };
    let patches = mapping.patches().iter().map(read).collect::<Result<_, _>>();
    Ok(Wanted { patches: patches.map_err(Stop::refused)?, mapping })
}
