//! The way from a document to one of its values.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Key(String),
    Index(usize),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Path {
    pub document: usize,
    pub steps: Vec<Step>,
}

impl Path {
    pub fn document(document: usize) -> Self {
        Self { document, steps: Vec::new() }
    }

    /// Follows keys that are separated by dots.
    pub fn at(&self, keys: &str) -> Self {
        self.then(keys.split('.').map(|key| Step::Key(key.to_owned())))
    }

    /// Follows one key, which may hold dots.
    pub fn key(&self, key: &str) -> Self {
        self.then([Step::Key(key.to_owned())])
    }

    pub fn index(&self, index: usize) -> Self {
        self.then([Step::Index(index)])
    }

    pub fn split_last(&self) -> Option<(Self, &Step)> {
        let (last, steps) = self.steps.split_last()?;
        Some((Self { document: self.document, steps: steps.to_vec() }, last))
    }

    fn then(&self, steps: impl IntoIterator<Item = Step>) -> Self {
        Self { document: self.document, steps: self.steps.iter().cloned().chain(steps).collect() }
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, step) in self.steps.iter().enumerate() {
            match step {
                Step::Key(key) if position == 0 => write!(f, "{key}")?,
                Step::Key(key) => write!(f, ".{key}")?,
                Step::Index(index) => write!(f, "[{index}]")?,
            }
        }
        Ok(())
    }
}
