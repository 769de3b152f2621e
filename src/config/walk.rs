//! Visits every scalar of a config, once for each place that uses it.

use std::fmt::Write;

use super::fields::{self, Field};
use super::{V1ALPHA1, identity};
use crate::model::yaml::{Node, Yaml};

/// A key or a value.
pub struct Scalar<'a> {
    pub node: &'a Node,
    pub text: &'a str,
    pub field: Field,
    pub is_key: bool,
}

/// Where the walk is.
#[derive(Default)]
pub struct Place<'a> {
    kind: &'a str,
    name: &'a str,
    keys: Vec<&'a str>,
    /// Each list index, with the number of keys that come before it.
    indices: Vec<(usize, usize)>,
}

impl Place<'_> {
    pub fn last_key(&self) -> &str {
        self.keys.last().copied().unwrap_or_default()
    }
}

impl std::fmt::Display for Place<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (self.kind, self.name) {
            (V1ALPHA1, _) => {}
            (kind, "") => f.write_str(kind)?,
            (kind, name) => write!(f, "{kind}[{name}]")?,
        }
        for (position, key) in self.keys.iter().enumerate() {
            if position > 0 || self.kind != V1ALPHA1 {
                f.write_char('.')?;
            }
            f.write_str(key)?;
            for (_, index) in self.indices.iter().filter(|(keys, _)| *keys == position + 1) {
                write!(f, "[{index}]")?;
            }
        }
        Ok(())
    }
}

pub fn scalars<'a>(yaml: &'a Yaml, mut visit: impl FnMut(Scalar<'a>, &Place<'a>)) {
    for (_, root) in yaml.documents() {
        let (kind, name) = identity(root);
        let mut place = Place { kind, name, ..Place::default() };
        if !root.is_list() {
            descend(root, &mut place, &mut visit);
        }
        // A list is a JSON patch, in which each value says where it is bound.
        for operation in root.items() {
            let pointer = operation.at("path").text().unwrap_or_default();
            let is_key = |step: &&str| !step.bytes().all(|b| b.is_ascii_digit() || b == b'-');
            for (key, value) in operation.entries() {
                visit_key(key, Field::Name, &place, &mut visit);
                match key.text() {
                    Some("value") => place.keys.extend(pointer.split('/').filter(is_key)),
                    key => place.keys.extend(key),
                }
                descend(value, &mut place, &mut visit);
                place.keys.clear();
            }
        }
    }
}

fn descend<'a>(
    node: &'a Node,
    place: &mut Place<'a>,
    visit: &mut impl FnMut(Scalar<'a>, &Place<'a>),
) {
    if let Some(text) = node.text() {
        let field = fields::of_value(place.kind, &place.keys);
        visit(Scalar { node, text, field, is_key: false }, place);
    }
    for (index, item) in node.items().iter().enumerate() {
        place.indices.push((place.keys.len(), index));
        descend(item, place, visit);
        place.indices.pop();
    }
    for (key, value) in node.entries() {
        visit_key(key, fields::of_key(place.kind, &place.keys), place, visit);
        place.keys.push(key.text().unwrap_or_default());
        descend(value, place, visit);
        place.keys.pop();
    }
}

fn visit_key<'a>(
    node: &'a Node,
    field: Field,
    place: &Place<'a>,
    visit: &mut impl FnMut(Scalar<'a>, &Place<'a>),
) {
    visit(Scalar { node, text: node.text().unwrap_or_default(), field, is_key: true }, place);
}
