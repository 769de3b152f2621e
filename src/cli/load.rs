//! Reads the files that several commands take.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::terminal::screen;
use crate::mapping::{MAX_BYTES, Mapping};
use crate::model::{Stop, decode, first_few, refuse};
use crate::talos_move::commands::Wanted;
use crate::talos_move::plan::Saved;

/// Reads a mapping file, a saved plan, or a pipe.
pub fn mapping(path: &Path) -> Result<Mapping, Stop> {
    Ok(read(path)?.0)
}

/// One byte past the limit is enough to refuse a file.
fn start_of(path: &Path) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// `None` unless these are the bytes of a saved plan, which an editor may have given a byte order mark.
pub fn saved_plan(bytes: &[u8]) -> Option<anyhow::Result<Saved>> {
    let (text, _) = decode(bytes).ok()?;
    Some(Saved::parse(text.trim_start_matches('\u{feff}'))?.map_err(Into::into))
}

fn patch(path: &Path) -> anyhow::Result<String> {
    let bytes = start_of(path)?;
    ensure!(bytes.len() <= MAX_BYTES, "it is larger than {} MiB", MAX_BYTES >> 20);
    Ok(decode(&bytes)?.0.into_owned())
}

fn read(path: &Path) -> Result<(Mapping, Option<Saved>), Stop> {
    let name = path.display().to_string();
    let bytes = start_of(path).with_context(|| format!("cannot read the mapping {name}"));
    let bytes = bytes.map_err(Stop::refused)?;
    let saved = saved_plan(&bytes).transpose();
    let saved = saved.with_context(|| format!("cannot use {name}")).map_err(Stop::refused)?;
    let bytes = saved.as_ref().map_or(&bytes[..], |saved| saved.mapping().as_bytes());
    // A rollback, a restore or a rescue may have been planned without a mapping.
    let mapping = match saved.is_some() && bytes == Mapping::default().canonical().as_bytes() {
        true => Mapping::default(),
        false => Mapping::parse(&name, bytes).map_err(Stop::refused)?,
    };
    if !mapping.unused().is_empty() {
        let values = mapping
            .unused()
            .iter()
            .map(|unused| format!("{} on line {}", unused.value, unused.line));
        let (path, values) = (path.display(), first_few(values));
        screen::say(&format!("warning: {path}: not part of any pair, and not used: {values}"));
    }
    Ok((mapping, saved))
}

/// Likewise, with the patches that it names.
pub fn wanted(path: &Path) -> Result<Wanted, Stop> {
    let (mapping, saved) = read(path)?;
    let source =
        saved.as_ref().and_then(|saved| Some(folder_of(path).join(saved.source.as_ref()?)));
    // A plan is whole without its mapping, but must not run against a newer one that lies beside it.
    if let Some(source) = source.as_ref().filter(|source| source.is_file() && *source != path)
        && read(source)?.0.canonical() != mapping.canonical()
    {
        refuse!(
            "the mapping {} has changed since {} was saved, so nothing was changed. Undo that change, or save a new plan",
            source.display(),
            path.display()
        );
    }
    let folder = folder_of(source.as_deref().unwrap_or(path));
    let read = |(node, path): (&String, &PathBuf)| {
        let path = folder.join(path);
        let text = patch(&path)
            .with_context(|| format!("cannot read the patch for {node}, {}", path.display()))?;
        anyhow::Ok((node.clone(), text))
    };
    let patches = mapping.patches().iter().map(read).collect::<Result<_, _>>();
    Ok(Wanted {
        patches: patches.map_err(Stop::refused)?,
        mapping,
        saved,
        file: Some(path.display().to_string()),
    })
}

fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(Path::new(""))
}

/// The way from the folder of `plan` to `mapping`, so that the two can be copied or committed together.
pub fn seen_from(plan: &Path, mapping: &Path) -> Option<PathBuf> {
    // A mapping that is a link stays one, since its patches lie beside the link.
    let real_folder = |file| Path::new(".").join(folder_of(file)).canonicalize().ok();
    let (from, name) = (real_folder(plan)?, mapping.file_name().filter(|_| mapping.is_file())?);
    let to = real_folder(mapping)?.join(name);
    let mut ways = from.ancestors().enumerate();
    ways.find_map(|(up, shared)| {
        Some(PathBuf::from("../".repeat(up)).join(to.strip_prefix(shared).ok()?))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_saved_plan_names_the_link_and_not_what_it_leads_to() {
        let (site, shared) =
            (tempfile::tempdir().unwrap(), tempfile::NamedTempFile::new().unwrap());
        let link = site.path().join("mapping.yaml");
        std::os::unix::fs::symlink(&shared, &link).unwrap();
        assert_eq!(seen_from(&site.path().join("plan.json"), &link), Some("mapping.yaml".into()));
    }
}
