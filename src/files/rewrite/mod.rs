//! Works out every change to a set of files, before any is made.

mod encrypted;
mod one;

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use anstyle::Style;
use anyhow::bail;
use rayon::prelude::*;

use super::finding::{What, shown};
use super::pins::{Evidence, Need, Pins, Verdict};
use super::pools::Pools;
use super::record::Records;
use super::replace::{ReplaceError, Replacement, replace_all};
use super::summary::{Label, Summary};
use super::walk::{Entry, Source, Tree};
use super::{Finding, Request, terraform};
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

    /// Makes a file, or adds `text` to one.
    fn add(&mut self, request: &Request, output: Output, file: Replacement, text: &str) {
        let lines: String = text.lines().map(|line| format!("+{line}\n")).collect();
        let hunk = format!("@@ -0,0 +1,{} @@\n{lines}", text.lines().count());
        self.print(request, output, &file.path, &hunk);
        self.summary.added(&file.path);
        // Once the other files are replaced, nothing shows that this one is needed.
        self.replacements.insert(0, file);
    }

    /// Adds a patch for each pin that the files lack. One that is there already may have been edited.
    fn add_needs(&mut self, request: &Request, output: Output, verdict: Verdict) {
        for need in verdict.missing {
            if let Need::Pin(pin) = &need {
                let Some(root) = request.first_folder() else {
                    self.summary.remark_on_all(Label::Warning, crate::config::Doubt::Issuer);
                    continue;
                };
                let (path, patch) = (root.join(pin.file()), pin.patch());
                if path.symlink_metadata().is_err() {
                    let file = Replacement { path, old: None, new: patch.clone().into() };
                    self.add(request, output, file, &patch);
                }
            }
            let advice = need.advice();
            self.summary.leave(&Finding::new(request.top(), What::Lacks(need)), &advice);
        }
        verdict.caveat.into_iter().for_each(|it| self.summary.remark_on_all(Label::Note, it));
    }

    fn review_terraform(&mut self, request: &Request, output: Output, entries: &[Entry]) {
        let edited = entries.iter().filter(|it| matches!(it.source, Source::Named | Source::Found));
        let review = terraform::review(edited.map(|entry| &*entry.path), &self.replacements);
        review.remarks.iter().for_each(|(label, text)| self.summary.remark_on_all(*label, text));
        for (file, text) in review.moved {
            if matches!(output, Output::Diff | Output::Nothing) {
                self.add(request, output, file, &text);
            } else {
                let text =
                    "`for_each` keys change, and need `moved` blocks; --in-place writes them here";
                self.summary.remark(Label::ByHand, &file.path, text);
            }
        }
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
    let mut records = Records::load(request, &records)?;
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
    let (mut has_text, mut pools) = (false, Pools::default());
    records.warnings.iter().for_each(|text| changes.summary.remark_on_all(Label::Warning, text));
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
            Source::Named | Source::Found | Source::Listed(_) => {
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
        pools.add(outcome.pools);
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
    if has_text && changes_a_prefix_length(request.mapping) {
        let text = "a prefix length changes; check any netmask or length that is written apart from its address";
        changes.summary.leave(&shown(request.mapping_file), text);
    }
    for finding in pools.left_behind(request.mapping) {
        changes.summary.leave(&finding, "add the new addresses to the pool");
    }
    changes.review_terraform(request, output, &entries);
    changes.add_needs(request, output, pins.judge(evidence));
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

fn changes_a_prefix_length(mapping: &Mapping) -> bool {
    mapping.pairs().iter().any(|pair| match (pair.old, pair.new) {
        (Value::Subnet(old), New::Subnet(new)) => old.prefix_len() != new.prefix_len(),
        (_, new) => matches!(new, New::Interface(_)),
    })
}
