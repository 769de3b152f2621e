//! The difference between two configs, fit to be shown.

use std::fmt;

use anstyle::{AnsiColor, Style};
use similar::udiff::UnifiedHunkHeader;
use similar::{Algorithm, DiffOp, DiffTag, DiffableStr};

use super::MachineConfig;
use super::redact::redacted;
use crate::mapping::text;

const CONTEXT_LINES: usize = 2;

/// Unified hunks in which nothing secret is left. `Display` colours them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Diff {
    lines: Vec<(Style, String)>,
}

pub fn diff(old: &MachineConfig, new: &MachineConfig) -> Diff {
    // The real texts are compared, so that a change to a secret shows, if not what it is.
    let operations = compare(&old.text().tokenize_lines(), &new.text().tokenize_lines());
    let [old, new] = [old, new].map(|config| redacted(&config.yaml));
    let [old, new] = [&old, &new].map(|text| text.tokenize_lines());
    let mut diff = Diff::default();
    for hunk in similar::group_diff_ops(operations, CONTEXT_LINES) {
        diff.header(&hunk);
        for (tag, before, after) in hunk.iter().map(DiffOp::as_tag_tuple) {
            let (before, after) =
                (old.get(before).unwrap_or_default(), new.get(after).unwrap_or_default());
            match tag {
                DiffTag::Equal => diff.push(Style::new(), ' ', before),
                _ => diff.replace(before, after),
            }
        }
    }
    diff
}

/// The time for a diff grows with the square of the lines that differ. So lines are first matched
/// without their addresses, which leaves few that differ, and then compared one to one.
fn compare(old: &[&str], new: &[&str]) -> Vec<DiffOp> {
    let [old_shapes, new_shapes] = [old, new]
        .map(|lines| lines.iter().map(|line| without_addresses(line)).collect::<Vec<_>>());
    let matched = similar::capture_diff_slices(Algorithm::Myers, &old_shapes, &new_shapes);
    let pairs = matched
        .iter()
        .filter(|op| op.tag() == DiffTag::Equal)
        .flat_map(|op| op.old_range().zip(op.new_range()));
    let same = pairs.filter(|(ours, theirs)| old.get(*ours) == new.get(*theirs));
    let (mut operations, mut old_index, mut new_index) = (Vec::new(), 0, 0);
    for (ours, theirs) in same.chain([(old.len(), new.len())]) {
        let (old_len, new_len) = (ours - old_index, theirs - new_index);
        if old_len + new_len > 0 {
            operations.push(DiffOp::Replace { old_index, old_len, new_index, new_len });
        }
        match operations.last_mut() {
            _ if ours == old.len() => {}
            Some(DiffOp::Equal { len, .. }) => *len += 1,
            _ => operations.push(DiffOp::Equal { old_index: ours, new_index: theirs, len: 1 }),
        }
        (old_index, new_index) = (ours + 1, theirs + 1);
    }
    operations
}

fn without_addresses(line: &str) -> Vec<&str> {
    let mut done = 0;
    let spans = text::addresses(line)
        .map(|found| found.span)
        .chain(std::iter::once(line.len()..line.len()));
    spans.filter_map(|span| line.get(std::mem::replace(&mut done, span.end)..span.start)).collect()
}

impl Diff {
    /// Adds a hunk in which one line, counted from 1, replaces another. The caller hides secrets.
    pub fn change_line(&mut self, line: usize, old: &str, new: &str) {
        let (old_index, new_index) = (line.saturating_sub(1), line.saturating_sub(1));
        self.header(&[DiffOp::Replace { old_index, old_len: 1, new_index, new_len: 1 }]);
        self.replace(&[old], &[new]);
    }

    /// The lines of `old` give way to those of `new`. The caller hides secrets.
    pub fn of_lines(old: &str, new: &str) -> Self {
        let mut diff = Self::default();
        diff.replace(&old.tokenize_lines(), &new.tokenize_lines());
        diff
    }

    fn header(&mut self, hunk: &[DiffOp]) {
        self.lines.push((AnsiColor::Cyan.on_default(), UnifiedHunkHeader::new(hunk).to_string()));
    }

    fn replace(&mut self, old: &[&str], new: &[&str]) {
        self.push(AnsiColor::Red.on_default(), '-', old);
        self.push(AnsiColor::Green.on_default(), '+', new);
    }

    fn push(&mut self, style: Style, sign: char, lines: &[&str]) {
        self.lines.extend(lines.iter().map(|line| (style, format!("{sign}{}", line.trim_end()))));
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub fn plain(&self) -> String {
        self.lines.iter().flat_map(|(_, line)| [line, "\n"]).collect()
    }
}

impl fmt::Display for Diff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lines.iter().try_for_each(|(style, line)| writeln!(f, "{style}{line}{style:#}"))
    }
}
