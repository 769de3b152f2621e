//! Hides everything in a config's text that could be a secret.

use std::collections::BTreeMap;
use std::ops::Range;

use super::fields::{Field, Shape};
use super::walk::{self, Scalar};
use super::{MachineConfig, Role, find};
use crate::model::yaml::Yaml;

const HIDDEN_VALUE: &str = "<hidden>";
pub const HIDDEN_PART: &str = "…";

/// Keys whose values help to read a diff, and are shown outside of free text.
const HARMLESS: [&str; 24] = [
    "$patch",
    "apiVersion",
    "auto",
    "disk",
    "dnsDomain",
    "format",
    "ingress",
    "interfaces",
    "kind",
    "link",
    "links",
    "metric",
    "mode",
    "mtu",
    "name",
    "op",
    "parent",
    "path",
    "port",
    "ports",
    "protocol",
    "type",
    "vlanID",
    "vlanId",
];

/// How much of a scalar to show, from least to most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Show {
    Nothing,
    Addresses,
    /// A URL's scheme, host and port. User, path and query can all carry tokens.
    Origin,
    All,
}

impl MachineConfig {
    /// Whether there are keys, passwords, or free text such as files that could hold them.
    pub fn may_hold_secrets(&self) -> bool {
        let mut found = false;
        walk::scalars(&self.yaml, |scalar, place| {
            let sensitive = matches!(scalar.field, Field::Secret | Field::Holds(Role::FreeText, _));
            found |=
                place.last_key() != "$patch" && (sensitive || scalar.text.contains(['@', '?']));
        });
        found
    }
}

/// Has the same lines as the text itself.
pub fn redacted(yaml: &Yaml) -> String {
    let mut scalars: BTreeMap<usize, (Range<usize>, Show)> = BTreeMap::new();
    walk::scalars(yaml, |scalar, place| {
        let (span, show) = (scalar.node.span(), show(&scalar, place.last_key()));
        let (_, least) = scalars.entry(span.start).or_insert((span, show));
        *least = show.min(*least);
    });
    let text = |range: Range<usize>| yaml.text().get(range).unwrap_or_default();
    let mut out = String::new();
    let mut done = 0;
    for (span, show) in scalars.into_values() {
        by_line(text(done..span.start), &mut out, punctuation);
        done = span.end;
        by_line(text(span), &mut out, |line, out| match show {
            Show::Nothing => out.push_str(HIDDEN_VALUE),
            Show::Addresses => only(line, find::in_free_text(line).map(|found| found.span), out),
            Show::Origin => only(line, origin(line), out),
            Show::All => out.push_str(line),
        });
    }
    by_line(text(done..yaml.text().len()), &mut out, punctuation);
    out
}

pub fn show(scalar: &Scalar<'_>, key: &str) -> Show {
    let is_word = || !scalar.text.contains([':', '=', '@', ' ', '\n']);
    match scalar.field {
        Field::Secret => Show::Nothing,
        Field::Name | Field::Holds(_, Shape::FlannelArgument) => Show::All,
        Field::Holds(_, Shape::Interface | Shape::Value | Shape::Image) => {
            if scalar.text.contains(['@', '?']) { Show::Addresses } else { Show::All }
        }
        Field::Issuer | Field::Holds(_, Shape::Url) => Show::Origin,
        Field::Holds(_, Shape::KernelArgument)
            if scalar.text.starts_with("ip=") && !scalar.text.contains(char::is_whitespace) =>
        {
            Show::All
        }
        Field::Unlisted if is_word() && (scalar.is_key || HARMLESS.contains(&key)) => Show::All,
        _ if matches!(scalar.text, "" | "true" | "false") => Show::All,
        Field::Holds(..) | Field::Unlisted => Show::Addresses,
    }
}

/// Copies line breaks and the blanks around each line, and leaves the rest to `write`.
pub fn by_line(text: &str, out: &mut String, write: impl Fn(&str, &mut String)) {
    for line in text.split_inclusive(['\n', '\r']) {
        let (indent, rest) = line.split_at(line.len() - line.trim_start().len());
        let (content, end) = rest.split_at(rest.trim_end().len());
        out.push_str(indent);
        if !content.is_empty() {
            write(content, out);
        }
        out.push_str(end);
    }
}

/// Shows the given parts of a line, and a lone separator or quote between them.
fn only(line: &str, parts: impl IntoIterator<Item = Range<usize>>, out: &mut String) {
    let mut done = 0;
    for part in parts.into_iter().chain(std::iter::once(line.len()..line.len())) {
        out.push_str(match line.get(done..part.start).unwrap_or_default() {
            gap @ ("" | "," | "/" | "\"" | "'" | "/\"") => gap,
            _ if done == 0 && part.is_empty() => HIDDEN_VALUE,
            _ => HIDDEN_PART,
        });
        done = part.end;
        out.push_str(line.get(part).unwrap_or_default());
    }
}

pub fn origin(url: &str) -> Vec<Range<usize>> {
    let scheme = url.find("://").map_or(0, |scheme| scheme + "://".len());
    let authority = find::authority(url);
    // A stray `/` in a password would make the user look like the host.
    let is_unclear = url.get(authority.end..).is_some_and(|rest| rest.contains('@'));
    if scheme == 0 || is_unclear {
        return find::in_free_text(url).map(|found| found.span).collect();
    }
    vec![0..scheme, authority]
}

/// What stands between scalars. A comment may be an old key that someone commented out.
pub fn punctuation(line: &str, out: &mut String) {
    let (code, comment) = line.split_once('#').map_or((line, None), |(a, b)| (a, Some(b)));
    let is_mark = |c: char| c.is_whitespace() || "-:,[]{}|>?+<\u{feff}".contains(c);
    for piece in code.split_inclusive(is_mark) {
        let word = piece.trim_end_matches(is_mark);
        let shown = matches!(word, "" | "~" | "null") || word.starts_with(['&', '*']);
        out.push_str(if shown { word } else { HIDDEN_PART });
        out.push_str(piece.get(word.len()..).unwrap_or_default());
    }
    if comment.is_some() {
        out.extend(["# ", HIDDEN_PART]);
    }
}
