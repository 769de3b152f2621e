//! Old addresses that a move leaves behind: in files, from where the next routine apply would put
//! them back, and in the objects of a [`cluster`].

pub mod cluster;
pub(crate) mod content;
mod issuers;
mod matcher;
mod octets;

pub use matcher::{Leftover, Match, Matcher};
