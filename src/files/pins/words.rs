//! A text as a row of words, so that a setting is found whether YAML, JSON, HCL or a template has it.

use crate::model::yaml::Node;

/// In lower case, with a blank before each.
#[derive(Clone, Default)]
pub struct Words(String);

/// The lines that are not comments.
pub fn code(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter(|line| !line.trim_start().starts_with('#'))
}

impl Words {
    pub fn of(text: &str) -> Self {
        let mut words = Self(" ".into());
        words.add(text);
        words
    }

    pub fn add(&mut self, text: &str) {
        let is_gap = |c: char| c.is_whitespace() || "\"',=[]{}".contains(c);
        let lines = code(text).filter_map(|line| line.split(" #").next());
        // talhelper needs `$patch` written as `$$patch`.
        let words = lines.flat_map(|line| line.split(is_gap)).map(|it| it.trim_matches([':', '$']));
        // Newer documents put `address:` before what v1alpha1 lists bare.
        for word in words.filter(|word| !["", "-", "address"].contains(word)) {
            self.0 += &word.to_lowercase();
            self.0.push(' ');
        }
    }

    /// Whether the words of `phrase` occur in a row.
    pub fn has(&self, phrase: &str) -> bool {
        self.0.contains(&Self::of(phrase).0)
    }

    /// Likewise, but it may start and end inside a word.
    pub fn has_part(&self, phrase: &str) -> bool {
        self.0.contains(Self::of(phrase).0.trim())
    }
}

/// Each value with its key, and each item of a list.
pub fn phrases(node: &Node, with_deletions: bool) -> Vec<String> {
    if !with_deletions && node.field("$patch").is_some() {
        return Vec::new();
    }
    let fields = node.fields().flat_map(|(key, value)| match value.text() {
        Some(text) => vec![format!("{key}\n{text}")],
        None => phrases(value, with_deletions),
    });
    let items = node.items().iter().flat_map(|item| phrases(item, with_deletions));
    fields.chain(items).chain(node.text().map(String::from)).collect()
}
