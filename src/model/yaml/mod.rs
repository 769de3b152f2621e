//! YAML that remembers where each value stands, so that it can be edited without reformatting.

mod comments;
mod edit;
mod error;
mod node;
mod parse;
mod path;
mod render;
mod splice;

use std::collections::HashMap;
use std::sync::Arc;

pub use error::{Position, YamlError};
pub use node::Node;
pub use path::{Path, Step};
pub use render::{documents as render, is_literal};
pub use splice::Splice;

/// A text and the documents in it. Every edit changes the text and parses it again.
#[derive(Clone)]
pub struct Yaml {
    text: Arc<str>,
    documents: Vec<Node>,
    /// The numbers of the documents that have each `kind`, or none.
    kinds: Arc<HashMap<Option<String>, Vec<usize>>>,
    aliases: Vec<Node>,
}

impl Yaml {
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Each document with its path.
    pub fn documents(&self) -> impl DoubleEndedIterator<Item = (Path, &Node)> {
        self.documents.iter().enumerate().map(|(index, root)| (Path::document(index), root))
    }

    /// Likewise, those whose field `kind` has that value.
    pub fn of_kind(
        &self,
        kind: Option<&str>,
    ) -> impl DoubleEndedIterator<Item = (Path, &Node)> + use<'_> {
        let indices = self.kinds.get(&kind.map(String::from)).into_iter().flatten();
        indices.filter_map(|&index| Some((Path::document(index), self.documents.get(index)?)))
    }

    /// The value at `path`, or null if there is none.
    pub fn get(&self, path: &Path) -> &Node {
        let root = self.documents.get(path.document).unwrap_or(Node::null());
        path.steps.iter().fold(root, |node, step| node.child(step).unwrap_or(Node::null()))
    }
}

#[cfg(test)]
mod tests;
