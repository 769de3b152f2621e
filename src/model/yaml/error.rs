//! Why a text cannot be read or changed. No error quotes a value, which may be a secret.

use derive_more::Display;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum YamlError {
    #[error("{at}: {reason}")]
    Invalid { at: Position, reason: String },
    #[error("{0}: this key appears twice in one map; remove one")]
    DuplicateKey(Position),
    #[error("{place} cannot be changed as it is written; write it in plain block style")]
    Uneditable { place: String },
}

impl YamlError {
    pub(crate) fn at(text: &str, offset: usize, reason: impl Into<String>) -> Self {
        Self::Invalid { at: Position::of(text, offset), reason: reason.into() }
    }
}

/// A place in a text. The line and the column count from 1, and the offset is in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
#[display("line {line}, column {column}")]
pub struct Position {
    pub(super) line: usize,
    pub(super) column: usize,
    pub(crate) offset: usize,
}

impl Position {
    pub(crate) fn of(text: &str, offset: usize) -> Self {
        let before = text.get(..offset).unwrap_or(text).trim_start_matches('\u{feff}');
        let column = before.rsplit('\n').next().unwrap_or(before).chars().count() + 1;
        Self { line: before.matches('\n').count() + 1, column, offset }
    }
}
