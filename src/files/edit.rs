//! Moves the addresses in a text whose syntax is unknown. No line is added or removed.

use std::ops::Range;

use crate::config::Diff;
use crate::mapping::Value;
use crate::mapping::lookalike::is_lookalike;
use crate::mapping::search::{Leftover, Match, Matcher};
use crate::model::yaml::Splice;

/// One value that was changed.
#[derive(Clone, Copy, Debug)]
pub struct Moved {
    pub line: u64,
    pub old: Value,
    pub new: Value,
}

/// Why an old value stays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Prose,
    Binary,
    Submodule,
    Lookalike,
    NotAlike,
    NoRoom,
    NotInTalos,
    RewrittenBefore,
    Name,
}

impl Cause {
    pub fn advice(self) -> &'static str {
        match self {
            Self::Prose => "prose and history are not edited",
            Self::Binary => "binary files are not edited",
            Self::Submodule => "it is in a submodule, so change it in that repository",
            Self::Lookalike => "it may be a version or a password",
            Self::NotAlike => "write the new addresses here",
            Self::NoRoom => "give it a pair of its own",
            Self::NotInTalos => "a move leaves this part of a Talos config as it is",
            Self::RewrittenBefore => "this file was rewritten before",
            Self::Name => "rename it, and what refers to it",
        }
    }
}

#[derive(Default)]
pub struct Edited {
    pub text: String,
    pub moved: Vec<Moved>,
    pub left: Vec<(u64, Leftover, Cause)>,
    /// The line of each change, and where it is in the old text and in the new.
    spans: Vec<(u64, [Range<usize>; 2])>,
    /// How much of the old text is dealt with.
    copied: usize,
}

/// `setting` is a value that the mapping replaces as a whole, so that no pair applies to it.
pub fn edit(matcher: &Matcher, old: &str, setting: Option<Splice>) -> Edited {
    let (mut edited, mut found) = (Edited::default(), matcher.in_file(old));
    if let Some(Splice { range, text }) = setting {
        let mut rest =
            found.split_off(found.partition_point(|(_, it)| it.span.start < range.start));
        rest.retain(|(_, it)| it.span.start >= range.end);
        edited.follow(old, std::mem::replace(&mut found, rest));
        if old.get(range.clone()) != Some(&text) {
            let line = old.get(..range.start).unwrap_or_default().matches('\n').count() as u64 + 1;
            edited.replace(old, line, range, &text);
        }
    }
    edited.follow(old, found);
    edited.text += old.get(edited.copied..).unwrap_or_default();
    edited
}

impl Edited {
    fn follow(&mut self, old: &str, found: Vec<(u64, Match)>) {
        for (line, Match { span, leftover, replacement }) in found {
            match (leftover.new, replacement) {
                _ if is_lookalike(old, &span) => self.left.push((line, leftover, Cause::Lookalike)),
                (Some(new), Some(replacement)) if self.copied <= span.start => {
                    self.replace(old, line, span, &replacement);
                    self.moved.push(Moved { line, old: leftover.old, new });
                }
                (None, _) if !leftover.computed => self.left.push((line, leftover, Cause::NoRoom)),
                _ => self.left.push((line, leftover, Cause::NotAlike)),
            }
        }
    }

    fn replace(&mut self, old: &str, line: u64, span: Range<usize>, new: &str) {
        self.text += old.get(self.copied..span.start).unwrap_or_default();
        let start = self.text.len();
        self.text += new;
        self.copied = span.end;
        self.spans.push((line, [span, start..self.text.len()]));
    }

    pub fn changes(&self) -> usize {
        self.spans.len()
    }

    /// The changed lines. Any file may hold secrets, so of each only the key and the addresses show.
    pub fn diff(&self, old: &str) -> Diff {
        let mut diff = Diff::default();
        for in_line in self.spans.chunk_by(|(a, _), (b, _)| a == b) {
            let before = masked(old, in_line.iter().map(|(_, [span, _])| span));
            let after = masked(&self.text, in_line.iter().map(|(_, [_, span])| span));
            let line = in_line.first().map_or(0, |(line, _)| *line);
            diff.change_line(line as usize, &before, &after);
        }
        diff
    }
}

/// The line that holds `spans`, with `…` for whatever else could be a secret.
fn masked<'a>(text: &str, spans: impl Iterator<Item = &'a Range<usize>>) -> String {
    let (mut shown, mut done) = (String::new(), None);
    for span in spans {
        let mut gap = text.get(done.unwrap_or(0)..span.start).unwrap_or_default();
        if done.is_none() {
            let line = gap.rsplit('\n').next().unwrap_or(gap);
            let (key, rest) = line.split_at(key_length(line));
            shown += key;
            gap = rest;
        }
        hide(gap, &mut shown);
        // base64 has none of these characters, and holds more than an address.
        let value = text.get(span.clone()).unwrap_or_default();
        shown += if value.contains(['.', ':', '-', '_']) { value } else { "<hidden>" };
        done = Some(span.end);
    }
    hide(
        text.get(done.unwrap_or(0)..).and_then(|rest| rest.lines().next()).unwrap_or_default(),
        &mut shown,
    );
    shown
}

/// The length of a leading `  - name: ` or `NAME=`.
fn key_length(line: &str) -> usize {
    let name = line.trim_start_matches([' ', '\t', '-', '"']);
    let rest = name.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "_-./".contains(c));
    let rest = rest.trim_start_matches([' ', '"']);
    let value = rest.strip_prefix(": ").or(rest.strip_prefix('='));
    line.len() - value.unwrap_or(line.trim_start()).len()
}

fn hide(text: &str, shown: &mut String) {
    let is_mark = |c: char| " \t\"',[]{}-".contains(c);
    let (start, inner) = (text.trim_start_matches(is_mark), text.trim_matches(is_mark));
    shown.push_str(text.get(..text.len() - start.len()).unwrap_or_default());
    shown.push_str(if inner.is_empty() { "" } else { "…" });
    shown.push_str(start.get(inner.len()..).unwrap_or_default());
}
