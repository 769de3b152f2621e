//! Works out every change to a set of files, before any is made.

mod one;

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use anstyle::Style;
use anyhow::bail;
use rayon::prelude::*;

use super::finding::{What, shown};
use super::pins::{Evidence, Pins};
use super::record::Records;
use super::replace::{ReplaceError, Replacement, replace_all};
use super::summary::{Label, Summary};
use super::walk::{Source, Tree};
use super::{Finding, Request};
use crate::mapping::search::Matcher;
use crate::mapping::{Mapping, New, Value};
use one::Rewriter;

/// What to print for each file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    Text,
    Diff,
    Patch,
    Nothing,
}

/// The texts may hold secrets.
#[derive(derive_more::Debug)]
#[debug("Changes {{ files: {}, .. }}", replacements.len())]
pub struct Changes {
    pub printed: String,
    pub summary: Summary,
    replacements: Vec<Replacement>,
    with_drafts: BTreeSet<PathBuf>,
}

impl Changes {
    pub fn write(&mut self) -> Result<(), ReplaceError> {
        self.with_drafts.iter().for_each(|folder| crate::state::sweep(folder));
        replace_all(&self.replacements)?;
        self.summary.is_written = true;
        Ok(())
    }

    fn print(&mut self, request: &Request, output: Output, path: &Path, text: &str) {
        const BOLD: Style = Style::new().bold();
        let path = shown(path);
        // Writing to a string cannot fail.
        let _ = match output {
            Output::Nothing => Ok(()),
            Output::Diff if text.is_empty() => Ok(()),
            Output::Diff => {
                write!(self.printed, "{BOLD}--- {path}{BOLD:#}\n{BOLD}+++ {path}{BOLD:#}\n{text}")
            }
            _ if request.roots.len() == 1 => self.printed.write_str(text),
            Output::Text | Output::Patch => writeln!(
                self.printed,
                "---\n# {path}\n{}",
                text.trim_start_matches('\u{feff}').trim_end_matches('\n')
            ),
        };
    }

    /// Adds a patch for each pin that the files lack. One that is there already may have been edited.
    fn add_pins(&mut self, request: &Request, output: Output, pins: &Pins, evidence: &Evidence) {
        let Some(root) = request.first_folder() else {
            if evidence.is_generated && !pins.missing(Path::new(""), evidence).is_empty() {
                self.summary.remark_on_all(Label::Warning, crate::config::Doubt::Issuer);
            }
            return;
        };
        for pin in pins.missing(root, evidence) {
            let (path, patch) = (root.join(pin.file()), pin.patch());
            if path.symlink_metadata().is_err() {
                let added: String = patch.lines().map(|line| format!("+{line}\n")).collect();
                self.print(
                    request,
                    output,
                    &path,
                    &format!("@@ -0,0 +1,{} @@\n{added}", patch.lines().count()),
                );
                self.summary.added(&path);
                self.replacements.push(Replacement { path, old: None, new: patch.into() });
            }
            let advice = pin.advice();
            self.summary.leave(&Finding::new(root, What::Lacks(pin)), &advice);
        }
        pins.caveat(evidence)
            .into_iter()
            .for_each(|caveat| self.summary.remark_on_all(Label::Note, caveat));
    }
}

pub fn rewrite(request: &Request, output: Output) -> anyhow::Result<Changes> {
    if let Some(folder) =
        request.first_folder().filter(|_| matches!(output, Output::Text | Output::Patch))
    {
        bail!(
            "{} is a folder; pass --diff to see what changes in it, or --in-place to change it",
            shown(folder)
        );
    }
    let Tree { entries, records, with_drafts, skipped, unread } = Tree::of(request);
    let mut records = Records::load(request.roots, &records)?;
    let (pins, state_error) = Pins::new(request);
    let rewriter = Rewriter {
        request,
        output,
        matcher: Matcher::new(request.mapping),
        records: &records,
        pins: &pins,
    };
    let outcomes: Vec<_> =
        entries.par_iter().map(|entry| rewriter.entry(entry).map(Box::new)).collect();

    let summary =
        Summary::new(skipped, request.first_folder().is_some() || output == Output::Nothing);
    let mut changes =
        Changes { printed: String::new(), summary, replacements: Vec::new(), with_drafts };
    let (mut errors, mut evidence, mut swapped) = (Vec::new(), Evidence::default(), Vec::new());
    let mut unused_patches = request.mapping.patches().clone();
    let mut has_text = false;
    state_error.into_iter().for_each(|error| changes.summary.remark_on_all(Label::Warning, error));
    unread.iter().for_each(|unread| changes.summary.unread(unread));
    for (entry, outcome) in entries.iter().zip(outcomes) {
        let path = &entry.path;
        let outcome = match outcome {
            Ok(outcome) => *outcome,
            Err(error) => {
                errors.push(format!("{}: {error:#}", shown(path)));
                continue;
            }
        };
        changes.print(request, output, path, &outcome.printed);
        let summary = &mut changes.summary;
        match entry.source {
            _ if outcome.is_binary => summary.binary(path),
            Source::NameOnly => {}
            Source::Named | Source::Found => {
                summary.read(path, outcome.replacement.is_some().then_some(outcome.changes))
            }
        }
        errors.extend(
            outcome
                .moved
                .iter()
                .filter_map(|moved| summary.moved(request.mapping, path, moved).err()),
        );
        outcome.remarks.iter().for_each(|(label, text)| summary.remark(*label, path, text));
        outcome.left.iter().for_each(|(finding, advice)| summary.leave(finding, advice));
        outcome.unread.iter().for_each(|unread| summary.unread(unread));
        outcome.patched_as.and_then(|node| unused_patches.remove(node));
        has_text |= !outcome.moved.is_empty();
        evidence.add(outcome.evidence);
        evidence.is_generated |= outcome.is_template;
        swapped.extend(outcome.record.map(|file| (entry, file)));
        changes.replacements.extend(outcome.replacement);
    }
    if !errors.is_empty() {
        bail!(errors.join("\n"));
    }
    for node in unused_patches.keys() {
        let text = format!("the patch for {node} was not applied: no config has that hostname");
        changes.summary.remark(Label::Warning, request.mapping_file, text);
    }
    for text in beyond_addresses(request.mapping, has_text, evidence.is_generated) {
        changes.summary.leave(&shown(request.mapping_file), &text);
    }
    changes.add_pins(request, output, &pins, &evidence);
    swapped.into_iter().for_each(|(entry, file)| records.add(entry.root, &entry.path, file));
    // The record goes first: a run that is killed half way then picks up where it was.
    for record in records.replacements() {
        if record.old.is_none() {
            let here = std::env::current_dir().unwrap_or_default();
            changes.summary.added(record.path.strip_prefix(here).unwrap_or(&record.path));
        }
        changes.replacements.insert(0, record);
    }
    Ok(changes)
}

/// What the mapping asks for that replacing addresses in text cannot do.
fn beyond_addresses(mapping: &Mapping, has_text: bool, is_generated: bool) -> Vec<String> {
    let settings = [
        ("nameservers", mapping.nameservers().is_some()),
        ("ntp", mapping.ntp().is_some()),
        ("endpoint", mapping.endpoint().is_some()),
    ];
    let settings = settings.into_iter().filter(|(_, is_set)| *is_set && is_generated);
    let resizes = mapping.pairs().iter().any(|pair| match (pair.old, pair.new) {
        (Value::Subnet(old), New::Subnet(new)) => old.prefix_len() != new.prefix_len(),
        (_, new) => matches!(new, New::Interface(_)),
    });
    let masks = "a prefix length changes; check any netmask or length that is written apart from its address";
    (settings.map(|(name, _)| {
        format!("`{name}` is applied only to Talos configs; set it in what generates them too")
    }))
    .chain((resizes && has_text).then(|| masks.to_owned()))
    .collect()
}
