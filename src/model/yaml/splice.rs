//! Changes to the text itself.

use std::ops::Range;

use granit_parser::ScalarStyle;

use super::node::{Kind, Node};
use super::{Yaml, YamlError, render};

/// Puts `text` in the place of `range`.
#[derive(Clone, PartialEq, Eq)]
pub struct Splice {
    pub range: Range<usize>,
    pub text: String,
}

impl Splice {
    /// Applies splices that are in order and do not overlap.
    pub fn apply(text: &str, splices: &[Self]) -> String {
        let mut out = String::with_capacity(text.len());
        let mut done = 0;
        for splice in splices {
            out.push_str(text.get(done..splice.range.start).unwrap_or_default());
            out.push_str(&splice.text);
            done = splice.range.end;
        }
        out + text.get(done..).unwrap_or_default()
    }
}

impl Yaml {
    pub fn splice(&mut self, splices: &[Splice]) -> Result<(), YamlError> {
        if !splices.is_empty() {
            *self = Self::parse(Splice::apply(&self.text, splices))?;
        }
        Ok(())
    }

    /// Turns changes to a scalar's value into one change to the text, which keeps the scalar's
    /// quotes, escapes and line breaks wherever it can.
    pub fn within(&self, scalar: &Node, changes: &[Splice]) -> Splice {
        let range = scalar.span();
        let written = self.text.get(range.clone()).unwrap_or_default();
        let Kind::Scalar { text: old, style } = &scalar.resolved().kind else {
            return Splice { range, text: written.to_owned() };
        };
        let new = Splice::apply(old, changes);
        let reads_back = |text: &String| match style {
            ScalarStyle::DoubleQuoted if written.contains('\\') => Self::parse(text.clone())
                .is_ok_and(|yaml| yaml.documents.first().and_then(Node::text) == Some(&new)),
            ScalarStyle::Plain => {
                !new.ends_with(':') && (old.starts_with(':') || !new.starts_with(':'))
            }
            _ => true,
        };
        let text = locate(old, written, changes).map(|found| Splice::apply(written, &found));
        Splice { range, text: text.filter(reads_back).unwrap_or_else(|| render::quoted(&new)) }
    }

    /// Writes out the aliases that repeat what is at `span`, so that it can change alone. With
    /// `parts`, also those that repeat a part of it. Returns whether there were any.
    pub fn unshare(&mut self, span: &Range<usize>, parts: bool) -> Result<bool, YamlError> {
        let covers = |a: &Range<usize>, b: &Range<usize>| a.start <= b.start && b.end <= a.end;
        let splices: Vec<_> = (self.aliases.iter())
            .filter(|alias| covers(&alias.span(), span) || (parts && covers(span, &alias.span())))
            .map(|alias| Splice { range: alias.span.clone(), text: render::flow(alias) })
            .collect();
        self.splice(&splices)?;
        Ok(!splices.is_empty())
    }
}

/// Finds each changed piece of `value` in `written`, as the same occurrence of the same text.
fn locate(value: &str, written: &str, changes: &[Splice]) -> Option<Vec<Splice>> {
    let (mut in_value, mut in_written) = (0, 0);
    let locate_one = |change: &Splice| {
        let piece = value.get(change.range.clone())?;
        let mut occurrences = value.get(in_value..)?.match_indices(piece);
        let nth = occurrences.position(|(offset, _)| in_value + offset == change.range.start)?;
        let start = in_written + written.get(in_written..)?.match_indices(piece).nth(nth)?.0;
        (in_value, in_written) = (change.range.end, start + piece.len());
        Some(Splice { range: start..in_written, text: change.text.clone() })
    };
    changes.iter().map(locate_one).collect()
}

pub fn line_start(text: &str, offset: usize) -> usize {
    let before = text.get(..offset).unwrap_or(text);
    let first = before.len() - before.trim_start_matches('\u{feff}').len();
    before.rfind(['\n', '\r']).map_or(first, |end| end + 1)
}

/// Where the line's break begins.
pub fn line_end(text: &str, offset: usize) -> usize {
    let length = text.get(offset..).and_then(|rest| rest.find(['\n', '\r']));
    length.map_or(text.len(), |length| offset + length)
}
