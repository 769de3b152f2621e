//! Comments, which are no part of the tree, and so stay behind when an edit moves a value.

use std::ops::Range;

use super::node::{Kind, Node};
use super::splice::{line_end, line_start};
use super::{Splice, Yaml, YamlError};

impl Yaml {
    /// Puts back each comment of `before` that edits have dropped: at the line that it was about, or
    /// where the edits begin if that line is gone.
    pub fn keep_comments_of(&mut self, before: &Self) -> Result<(), YamlError> {
        let (old, new) = (before.text(), self.text());
        let same = old.chars().zip(new.chars()).take_while(|(old, new)| old == new);
        let first_edit = line_start(new, same.map(|(own, _)| own.len_utf8()).sum());
        let line_break = if new.contains("\r\n") { "\r\n" } else { "\n" };
        let (mut kept, mut splices) = (self.comments(), Vec::new());
        for comment in before.comments() {
            let text = &old[comment.clone()];
            if let Some(index) = kept.iter().position(|own| &new[own.clone()] == text) {
                kept.remove(index);
                continue;
            }
            let beside = code(&old[line_start(old, comment.start)..comment.start]);
            let below = old[comment.end..].lines().map(code).find(|line| !line.is_empty());
            let subject = if beside.is_empty() { below.unwrap_or_default() } else { beside };
            let mut lines = new[first_edit..]
                .split_inclusive('\n')
                .scan(first_edit, |at, line| Some((std::mem::replace(at, *at + line.len()), line)));
            let found = lines.find(|(_, line)| !subject.is_empty() && code(line) == subject);
            splices.push(match found {
                Some((at, line)) if !beside.is_empty() && !line.contains('#') => {
                    let end = line_end(new, at);
                    Splice { range: end..end, text: format!(" {text}") }
                }
                _ => {
                    let at = found.map_or(first_edit, |(at, _)| at);
                    let indent =
                        " ".repeat(new[at..].bytes().take_while(|own| *own == b' ').count());
                    Splice { range: at..at, text: format!("{indent}{text}{line_break}") }
                }
            });
        }
        splices.sort_by_key(|splice| splice.range.start);
        let mut commented = self.clone();
        commented.splice(&splices)?;
        // Within a block of text, a comment would become a part of the value.
        if commented.documents == self.documents {
            *self = commented;
        }
        Ok(())
    }

    fn comments(&self) -> Vec<Range<usize>> {
        let (text, mut scalars, mut found) = (self.text(), Vec::new(), Vec::<Range<usize>>::new());
        self.documents.iter().for_each(|root| root.scalars(&mut scalars));
        for (at, _) in text.match_indices('#') {
            let follows_a_blank = text[..at].chars().next_back().is_none_or(char::is_whitespace);
            if follows_a_blank && !scalars.iter().chain(found.last()).any(|own| own.contains(&at)) {
                found.push(at..line_end(text, at));
            }
        }
        found
    }
}

impl Node {
    fn scalars(&self, spans: &mut Vec<Range<usize>>) {
        match &self.kind {
            Kind::Scalar { .. } => spans.push(self.span.clone()),
            Kind::List { items, .. } => items.iter().for_each(|item| item.scalars(spans)),
            Kind::Map { entries, .. } => {
                entries
                    .iter()
                    .flat_map(|(key, value)| [key, value])
                    .for_each(|own| own.scalars(spans));
            }
            Kind::Alias(_) => {}
        }
    }
}

/// A line without its indentation, its dash and its comment.
fn code(line: &str) -> &str {
    line.split('#').next().unwrap_or_default().trim().trim_start_matches("- ")
}
