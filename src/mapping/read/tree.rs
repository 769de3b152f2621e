//! YAML and JSON as a tree of untyped text that remembers where it came from.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use granit_parser::{Event, Parser, ScalarStyle};

use super::cell::Cell;
use crate::mapping::MAX_BYTES;
use crate::mapping::errors::Problem;

const DEEPEST: usize = 16;
/// Bounds the tree with its aliases spelled out, and so the time and memory that reading takes.
const HEAVIEST: usize = 4 * MAX_BYTES;
const NODE_WEIGHT: usize = 32;

#[derive(Clone, Debug)]
pub struct Node {
    pub span: Range<usize>,
    pub kind: Kind,
    weight: usize,
}

#[derive(Clone, Debug)]
pub enum Kind {
    /// Null is the empty text.
    Text(Rc<str>),
    List(Rc<[Node]>),
    Map(Rc<[(Node, Node)]>),
}

impl Node {
    pub fn cell(&self) -> Option<Cell> {
        match &self.kind {
            Kind::Text(text) => Some(Cell::new(text, self.span.clone())),
            Kind::List(_) | Kind::Map(_) => None,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(&self.kind, Kind::Text(text) if text.is_empty())
    }
}

/// A list or map whose end is still to come.
struct Open {
    span: Range<usize>,
    anchor: usize,
    children: Vec<Node>,
}

impl Open {
    fn close(self, is_map: bool) -> (Node, usize) {
        let weight = NODE_WEIGHT + self.children.iter().map(|child| child.weight).sum::<usize>();
        let kind = if is_map {
            let mut children = self.children.into_iter();
            Kind::Map(std::iter::from_fn(|| children.next().zip(children.next())).collect())
        } else {
            Kind::List(self.children.into())
        };
        (Node { span: self.span, kind, weight }, self.anchor)
    }
}

pub fn documents(text: &str) -> Result<Vec<Node>, Problem> {
    let mut documents = Vec::new();
    let mut open: Vec<Open> = Vec::new();
    let mut anchors: HashMap<usize, Node> = HashMap::new();
    let mut weight = 0;
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| {
            let at = error.marker().byte_offset().unwrap_or_default();
            problem(at..at, format!("this is not valid YAML or JSON: {}", error.info()))
        })?;
        let span = span.byte_range().unwrap_or_default();
        let (node, anchor) = match event {
            Event::Scalar(text, style, anchor, _) => {
                let is_null = style == ScalarStyle::Plain && ["~", "null"].contains(&&*text);
                let kind = Kind::Text(if is_null { "" } else { &text }.into());
                weight += NODE_WEIGHT + text.len();
                (Node { span, kind, weight: NODE_WEIGHT + text.len() }, anchor)
            }
            Event::Alias(anchor) => {
                let Some(node) = anchors.get(&anchor) else {
                    return Err(problem(span, "this alias is inside what it stands for"));
                };
                weight += node.weight;
                (node.clone(), 0)
            }
            Event::SequenceStart(_, anchor, _) | Event::MappingStart(_, anchor, _) => {
                if open.len() == DEEPEST {
                    return Err(problem(span, "this is nested too deeply for a mapping"));
                }
                weight += NODE_WEIGHT;
                open.push(Open { span, anchor, children: Vec::new() });
                continue;
            }
            Event::SequenceEnd | Event::MappingEnd => match open.pop() {
                Some(collection) => collection.close(event == Event::MappingEnd),
                None => continue,
            },
            _ => continue,
        };
        if weight > HEAVIEST {
            let what = "with its aliases spelled out, this is too large for a mapping";
            return Err(problem(node.span, what));
        }
        if anchor != 0 {
            anchors.insert(anchor, node.clone());
        }
        open.last_mut().map_or(&mut documents, |parent| &mut parent.children).push(node);
    }
    Ok(documents)
}

fn problem(span: Range<usize>, what: impl Into<String>) -> Problem {
    let mend = "write one `old: new` pair a line, with a blank after the colon, all indented alike";
    Problem { span, what: what.into(), mend: mend.to_owned() }
}
