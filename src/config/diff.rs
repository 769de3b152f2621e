//! The difference between two configs, fit to be shown.

use std::fmt;

use anstyle::{AnsiColor, Style};
use similar::{ChangeTag, TextDiff};

use super::MachineConfig;
use super::redact::redacted;

const CONTEXT_LINES: usize = 2;

/// Unified hunks in which nothing secret is left. `Display` colours them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Diff {
    lines: Vec<(Style, String)>,
}

pub fn diff(old: &MachineConfig, new: &MachineConfig) -> Diff {
    // The real texts are compared, so that a change to a secret shows, if not what it is.
    let texts = TextDiff::from_lines(old.text(), new.text());
    let [old, new] = [old, new].map(|config| redacted(&config.yaml));
    let [old, new] = [&old, &new].map(|text| similar::DiffableStr::tokenize_lines(text.as_str()));
    let mut lines = Vec::new();
    for hunk in texts.unified_diff().context_radius(CONTEXT_LINES).iter_hunks() {
        lines.push((AnsiColor::Cyan.on_default(), hunk.header().to_string()));
        for change in hunk.iter_changes() {
            let (style, shown, index) = match change.tag() {
                ChangeTag::Equal => (Style::new(), &old, change.old_index()),
                ChangeTag::Delete => (AnsiColor::Red.on_default(), &old, change.old_index()),
                ChangeTag::Insert => (AnsiColor::Green.on_default(), &new, change.new_index()),
            };
            let line = index.and_then(|index| shown.get(index)).copied().unwrap_or_default();
            lines.push((style, format!("{}{}", change.tag(), line.trim_end())));
        }
    }
    Diff { lines }
}

impl Diff {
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
