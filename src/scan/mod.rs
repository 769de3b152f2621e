//! Old addresses that a move leaves behind: in files, from where the next routine apply would put
//! them back, and in the objects of a [`cluster`].

pub mod cluster;
mod content;
mod dashed;
mod files;
mod issuers;
mod matcher;

pub use files::{Event, ScanError, scan};
pub use matcher::{Leftover, Matcher};
