//! The mapping file, from its bytes to where each address goes.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod forms;
mod mistakes;
mod properties;
mod rules;
mod scan;

use reip::mapping::Mapping;

#[track_caller]
fn parse(text: impl AsRef<[u8]>) -> Mapping {
    Mapping::parse("map", text.as_ref()).unwrap_or_else(|errors| panic!("{errors}"))
}
