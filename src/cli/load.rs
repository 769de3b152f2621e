//! Reads the files that several commands take.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use anyhow::Context;

use super::Stop;
use crate::mapping::{MAX_BYTES, Mapping};
use crate::text::first_few;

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
        // With stderr gone there is nobody left to tell.
        let _ = writeln!(
            anstream::stderr(),
            "warning: {}: not part of any pair, and not used: {}",
            path.display(),
            first_few(values)
        );
    }
    Ok(mapping)
}
