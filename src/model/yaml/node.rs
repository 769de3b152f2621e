//! The tree. Reading it looks through aliases and merge keys, and never fails: what is missing
//! reads as null, and null reads as empty.

use std::collections::HashSet;
use std::ops::Range;
use std::str::FromStr;
use std::sync::Arc;

use granit_parser::ScalarStyle;

use super::{Step, render};

#[derive(Clone)]
pub struct Node {
    /// Just after the `:` or `-` that introduces the node; anchors and tags follow it.
    pub(super) lead: usize,
    pub(super) span: Range<usize>,
    pub(super) kind: Kind,
}

#[derive(Clone)]
pub(super) enum Kind {
    Scalar { text: String, style: ScalarStyle },
    List { flow: bool, items: Arc<[Node]> },
    Map { flow: bool, entries: Arc<[(Node, Node)]> },
    Alias(Arc<Node>),
}

static NULL: Node = Node {
    lead: 0,
    span: 0..0,
    kind: Kind::Scalar { text: String::new(), style: ScalarStyle::Plain },
};

/// Constructors for new values, which have no place in a text yet.
impl Node {
    pub fn null() -> &'static Self {
        &NULL
    }

    pub fn string(text: impl ToString) -> Self {
        let text = text.to_string();
        let plain = render::fits_plain(&text) && !render::is_literal(&text);
        let style = if plain { ScalarStyle::Plain } else { ScalarStyle::DoubleQuoted };
        Self::unplaced(Kind::Scalar { text, style })
    }

    pub fn boolean(value: bool) -> Self {
        Self::unplaced(Kind::Scalar { text: value.to_string(), style: ScalarStyle::Plain })
    }

    pub fn number(value: u32) -> Self {
        Self::unplaced(Kind::Scalar { text: value.to_string(), style: ScalarStyle::Plain })
    }

    pub fn list(items: impl IntoIterator<Item = Self>) -> Self {
        Self::unplaced(Kind::List { flow: false, items: items.into_iter().collect() })
    }

    pub fn strings(items: impl IntoIterator<Item = impl ToString>) -> Self {
        Self::list(items.into_iter().map(Self::string))
    }

    pub fn map<'a>(entries: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        let entries = entries.into_iter().map(|(key, value)| (Self::string(key), value)).collect();
        Self::unplaced(Kind::Map { flow: false, entries })
    }

    /// A list of other items. An error about it points at this node's place.
    pub fn with_items(&self, items: Vec<Self>) -> Self {
        Self { span: self.span(), ..Self::list(items) }
    }

    /// A map of other fields. An error about it points at this node's place.
    pub fn with_fields(&self, fields: Vec<(&str, Self)>) -> Self {
        Self { span: self.span(), ..Self::map(fields) }
    }

    fn unplaced(kind: Kind) -> Self {
        Self { lead: 0, span: 0..0, kind }
    }
}

impl Node {
    pub(super) fn resolved(&self) -> &Self {
        if let Kind::Alias(target) = &self.kind { target } else { self }
    }

    /// Where the value is written, quotes included. For an alias, that is at its anchor.
    pub fn span(&self) -> Range<usize> {
        self.resolved().span.clone()
    }

    pub fn is_null(&self) -> bool {
        matches!(&self.resolved().kind, Kind::Scalar { text, style: ScalarStyle::Plain }
            if matches!(text.as_str(), "" | "~" | "null" | "Null" | "NULL"))
    }

    /// Neither null nor empty.
    pub fn is_set(&self) -> bool {
        self.text().is_some_and(|text| !text.is_empty())
            || !self.items().is_empty()
            || !self.written_entries().is_empty()
    }

    pub fn is_list(&self) -> bool {
        matches!(self.resolved().kind, Kind::List { .. })
    }

    pub fn is_map(&self) -> bool {
        matches!(self.resolved().kind, Kind::Map { .. })
    }

    /// Talos still reads the booleans of YAML 1.1.
    pub fn is_true(&self) -> bool {
        let text = self.text().unwrap_or_default();
        ["true", "yes", "on", "y"].iter().any(|word| text.eq_ignore_ascii_case(word))
    }

    pub fn text(&self) -> Option<&str> {
        let Kind::Scalar { text, .. } = &self.resolved().kind else { return None };
        (!self.is_null()).then_some(text)
    }

    pub fn parsed<T: FromStr>(&self) -> Option<T> {
        self.text()?.parse().ok()
    }

    pub fn items(&self) -> &[Self] {
        if let Kind::List { items, .. } = &self.resolved().kind { items } else { &[] }
    }

    /// The items of a list that parse as `T`.
    pub fn each<T: FromStr>(&self) -> impl Iterator<Item = T> {
        self.items().iter().filter_map(Self::parsed)
    }

    /// The entries of a map: its own, then those that `<<` brings in and it does not override.
    pub fn entries(&self) -> Vec<(&Self, &Self)> {
        let own = self.written_entries().iter().filter(|(key, _)| !key.is_merge_key());
        let mut entries: Vec<_> = own.map(|(key, value)| (key, value)).collect();
        if !self.merged().is_empty() {
            let mut seen: HashSet<_> = entries.iter().map(|(key, _)| key.text()).collect();
            let inherited = self.merged().iter().flat_map(Self::entries);
            entries.extend(inherited.filter(|(key, _)| seen.insert(key.text())));
        }
        entries
    }

    /// [`Self::entries`], with each key as text.
    pub fn fields(&self) -> impl Iterator<Item = (&str, &Self)> {
        self.entries().into_iter().map(|(key, value)| (key.text().unwrap_or_default(), value))
    }

    pub fn field(&self, name: &str) -> Option<&Self> {
        let own = self.written_entries().iter().find(|(key, _)| key.text() == Some(name));
        own.map(|(_, value)| value).or_else(|| self.merged().iter().find_map(|map| map.field(name)))
    }

    /// Follows keys that are separated by dots.
    pub fn at(&self, keys: &str) -> &Self {
        keys.split('.').fold(self, |node, key| node.field(key).unwrap_or(&NULL))
    }

    pub(super) fn child(&self, step: &Step) -> Option<&Self> {
        match step {
            Step::Key(key) => self.field(key),
            Step::Index(index) => self.items().get(*index),
        }
    }

    /// The entries of a map as they are written, with `<<` as a key like any other.
    pub fn written_entries(&self) -> &[(Self, Self)] {
        if let Kind::Map { entries, .. } = &self.resolved().kind { entries } else { &[] }
    }

    pub(super) fn merged(&self) -> &[Self] {
        match self.written_entries().iter().find(|(key, _)| key.is_merge_key()) {
            Some((_, maps)) if maps.is_list() => maps.items(),
            Some((_, map)) => std::slice::from_ref(map),
            None => &[],
        }
    }

    pub(super) fn is_flow(&self) -> bool {
        matches!(self.resolved().kind, Kind::List { flow: true, .. } | Kind::Map { flow: true, .. })
    }

    fn is_merge_key(&self) -> bool {
        matches!(&self.kind, Kind::Scalar { text, style: ScalarStyle::Plain } if text == "<<")
    }
}

/// Compares values. Position, style and the order of keys are ignored.
impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        match (&self.resolved().kind, &other.resolved().kind) {
            (Kind::Scalar { .. }, Kind::Scalar { .. }) => self.text() == other.text(),
            (Kind::List { .. }, Kind::List { .. }) => self.items() == other.items(),
            (Kind::Map { .. }, Kind::Map { .. }) => {
                let [ours, theirs] = [self, other].map(|map| {
                    let mut fields: Vec<_> = map.fields().collect();
                    fields.sort_by_key(|(key, _)| *key);
                    fields
                });
                ours == theirs
            }
            _ => false,
        }
    }
}
