//! Finds the old addresses that a move leaves behind in a text.

pub(crate) mod content;
mod issuers;
mod matcher;
mod octets;

pub use matcher::{Leftover, Match, Matcher};
