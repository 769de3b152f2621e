//! What a rewrite changed, what it assumed, and what is left to do by hand.

use std::collections::{BTreeMap, HashMap};
use std::fmt::{self, Display};
use std::net::IpAddr;
use std::path::Path;

use anstyle::{AnsiColor, Style};

use super::Unread;
use super::edit::Moved;
use super::finding::shown;
use super::walk::Skipped;
use crate::mapping::{Mapping, Value};
use crate::model::count;

/// In the order in which they are shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Label {
    Changed,
    Added,
    Note,
    Assumed,
    Warning,
    ByHand,
}

impl Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (style, word) = match self {
            Self::Changed => (AnsiColor::Green.on_default(), "changed"),
            Self::Added => (AnsiColor::Green.on_default(), "added"),
            Self::Note => (Style::new(), "note"),
            Self::Assumed => (AnsiColor::Cyan.on_default(), "assumed"),
            Self::Warning => (AnsiColor::Yellow.on_default(), "warning"),
            Self::ByHand => (AnsiColor::Magenta.on_default(), "by hand"),
        };
        write!(f, "{0}{word}:{0:#}", style.bold())
    }
}

#[derive(Debug, Default)]
pub struct Summary {
    pub(super) is_written: bool,
    has_totals: bool,
    lines: BTreeMap<Label, Vec<String>>,
    /// What moves only with its subnet or range: its first line, and how often it occurs.
    assumed: BTreeMap<Value, (String, usize)>,
    /// The old address that ends on each new one, and where that is. `None` once it is reported.
    taken: HashMap<IpAddr, Option<(IpAddr, String)>>,
    skipped: Skipped,
    files: usize,
    changed_files: usize,
    changes: usize,
}

impl Summary {
    pub(super) fn new(skipped: Skipped, has_totals: bool) -> Self {
        Self { skipped, has_totals, ..Self::default() }
    }

    pub(super) fn read(&mut self, path: &Path, changes: Option<usize>) {
        self.files += 1;
        if let Some(changes) = changes.filter(|_| self.has_totals) {
            self.changed_files += 1;
            self.changes += changes;
            self.remark(Label::Changed, path, count(changes, "address"));
        }
    }

    pub(super) fn binary(&mut self, path: &Path) {
        self.skipped.binary.insert(path.to_owned());
    }

    pub(super) fn added(&mut self, path: &Path) {
        self.remark_on_all(Label::Added, shown(path));
    }

    /// An error if another address in the files ends on the same one.
    pub(super) fn moved(
        &mut self,
        mapping: &Mapping,
        path: &Path,
        moved: &Moved,
    ) -> Result<(), String> {
        let (Moved { line, old, new }, path) = (moved, shown(path));
        if !mapping.value(*old).is_some_and(|moved| moved.named) {
            self.assumed
                .entry(*old)
                .or_insert_with(|| (format!("{path}:{line}: {old} -> {new}"), 0))
                .1 += 1;
        }
        let (Some(old), Some(new)) = (host(*old), host(*new)) else { return Ok(()) };
        let first = self.taken.entry(new).or_insert_with(|| Some((old, format!("{path}:{line}"))));
        first.take_if(|(other, _)| *other != old).map_or(Ok(()), |(other, place)| {
            let unnamed =
                if mapping.address(old).is_some_and(|moved| moved.named) { other } else { old };
            Err(format!(
                "{other} ({place}) and {old} ({path}:{line}) would both be {new}; map one of them \
                 elsewhere with a pair such as `{unnamed}: NEW-ADDRESS`"
            ))
        })
    }

    pub(super) fn remark(&mut self, label: Label, path: &Path, text: impl Display) {
        self.remark_on_all(label, format_args!("{}: {text}", shown(path)));
    }

    pub(super) fn remark_on_all(&mut self, label: Label, text: impl Display) {
        self.lines.entry(label).or_default().push(text.to_string());
    }

    pub(super) fn leave(&mut self, what: &impl Display, advice: &str) {
        self.remark_on_all(Label::ByHand, format_args!("{what}: {advice}"));
    }

    pub fn is_left_to_do(&self) -> bool {
        self.lines.contains_key(&Label::ByHand)
    }

    pub(super) fn unread(&mut self, unread: &Unread) {
        self.remark_on_all(Label::ByHand, unread);
    }
}

fn host(value: Value) -> Option<IpAddr> {
    match value {
        Value::Address(address) => Some(address),
        Value::Subnet(net) => (net != net.trunc()).then(|| net.addr()),
        Value::Range(..) => None,
    }
}

impl Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use Label::*;
        // A diff shows the changes already.
        let done = [Changed, Added].into_iter().filter(|_| self.is_written);
        for label in done.chain([Note, Assumed, Warning, ByHand]) {
            self.lines
                .get(&label)
                .into_iter()
                .flatten()
                .try_for_each(|line| writeln!(f, "{label} {line}"))?;
            for (first, times) in self.assumed.values().filter(|_| label == Assumed) {
                match times - 1 {
                    0 => writeln!(f, "{label} {first}")?,
                    more => writeln!(f, "{label} {first}, and in {}", count(more, "more place"))?,
                }
            }
        }
        self.skipped.fmt(f)?;
        if self.has_totals {
            let verb = if self.is_written { "Changed" } else { "Would change" };
            let (changes, files) = (count(self.changes, "address"), count(self.files, "file"));
            let left = match self.lines.get(&ByHand).map_or(0, Vec::len) {
                0 => "nothing".to_owned(),
                left => count(left, "item"),
            };
            writeln!(
                f,
                "{verb} {changes} in {} of {files}, with {left} left to do by hand.",
                self.changed_files
            )?;
        }
        Ok(())
    }
}
