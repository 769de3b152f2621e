//! What `sops set` must be told to turn one text into another, and whether it did no more than that.

use std::collections::HashMap;

use serde_json::Value;

use crate::model::yaml::{Node, Step, Yaml};

/// How an encrypted comment ends.
const COMMENT_MARK: &str = ",type:comment]";

pub struct Change<'a> {
    steps: Vec<Step>,
    pub value: &'a Value,
}

impl<'a> Change<'a> {
    fn children(&self) -> Vec<Self> {
        let child = |step, value| Self { steps: [self.steps.clone(), vec![step]].concat(), value };
        match self.value {
            Value::Object(map) => {
                map.iter().map(|(key, value)| child(Step::Key(key.clone()), value)).collect()
            }
            Value::Array(items) => {
                items.iter().enumerate().map(|(at, value)| child(Step::Index(at), value)).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The smallest values to set. A map or list that loses an entry is set as a whole.
    pub fn between(old: &Value, new: &'a Value) -> Vec<Self> {
        Self { steps: Vec::new(), value: new }.narrowed(old)
    }

    fn narrowed(self, old: &Value) -> Vec<Self> {
        let before: Vec<_> = match (old, self.value) {
            (old, new) if old == new => return Vec::new(),
            (Value::Object(old), Value::Object(new))
                if old.keys().all(|key| new.contains_key(key)) =>
            {
                new.keys().map(|key| old.get(key).unwrap_or(&Value::Null)).collect()
            }
            (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
                old.iter().collect()
            }
            _ => return vec![self],
        };
        self.children().into_iter().zip(before).flat_map(|(new, old)| new.narrowed(old)).collect()
    }

    /// Sets some text to what it is already.
    pub fn idle(root: &'a Value) -> Option<Self> {
        Self { steps: Vec::new(), value: root }.first_text()
    }

    fn first_text(self) -> Option<Self> {
        match self.value {
            Value::String(_) => self.is_text().then_some(self),
            _ => self.children().into_iter().find_map(Self::first_text),
        }
    }

    /// A value with a NUL is an archive or the like, in which nothing may change its length.
    pub fn is_text(&self) -> bool {
        let is_damaged = |text: &str| text.contains([char::REPLACEMENT_CHARACTER, '\0']);
        !self.value.as_str().is_some_and(is_damaged)
            && !matches!(self.steps.last(), Some(Step::Key(key)) if is_damaged(key))
            && self.children().iter().all(Self::is_text)
    }

    /// The place as sops writes it: `["nodes"][0]`. `encrypted` is the file, if that is YAML.
    pub fn place(&self, encrypted: Option<&Yaml>) -> String {
        let root = encrypted.and_then(|yaml| yaml.documents().next());
        let mut node = root.map_or(Node::null(), |(_, root)| root);
        let text = encrypted.map_or("", Yaml::text);
        let written = |step: &Step| match step {
            Step::Key(key) => {
                node = node.field(key).unwrap_or(Node::null());
                format!("[\"{key}\"]")
            }
            Step::Index(index) => {
                let (position, item) = item(text, node, *index).unwrap_or((*index, Node::null()));
                node = item;
                format!("[{position}]")
            }
        };
        self.steps.iter().map(written).collect()
    }
}

/// An item of a list, and its position for sops, which counts the comments among the items. An
/// encrypted comment is written as an item, and any other as a comment.
fn item<'a>(text: &str, list: &'a Node, index: usize) -> Option<(usize, &'a Node)> {
    let is_value = |item: &Node| !item.text().is_some_and(|text| text.ends_with(COMMENT_MARK));
    let (mut comments, mut values) = (0, 0);
    for (position, item) in list.items().iter().enumerate() {
        let above = text.get(..item.span().start)?.rsplit('\n').skip(1);
        comments += above.take_while(|line| line.trim_start().starts_with('#')).count();
        let rest = text.get(item.span().end..).filter(|_| item.text().is_some());
        comments += usize::from(rest.is_some_and(|rest| rest.starts_with(" #")));
        if is_value(item) && values == index {
            return Some((position + comments, item));
        }
        values += usize::from(is_value(item));
    }
    None
}

/// Whether `result` has every comment, and every line that `old` and `wanted` share. `sops set` takes
/// JSON, so in a map that is set as a whole it drops comments and respells dates and large numbers.
pub fn keeps_the_rest(old: &str, wanted: &str, result: &str) -> bool {
    let is_kept = |[old, wanted, result]: [usize; 3]| result >= old.min(wanted);
    let mut lines = HashMap::<_, [usize; 3]>::new();
    for (side, text) in [old, wanted, result].into_iter().enumerate() {
        text.lines().for_each(|line| lines.entry(line).or_default()[side] += 1);
    }
    lines.into_values().all(is_kept)
        && is_kept([old, wanted, result].map(|text| text.matches('#').count()))
}
