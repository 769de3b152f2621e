//! The mapping file, from its bytes to where each address goes.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod forms;
mod mistakes;
mod properties;
mod rules;
mod scan;

use reip::mapping::{Mapping, text};

#[track_caller]
fn parse(text: impl AsRef<[u8]>) -> Mapping {
    Mapping::parse("map", text.as_ref()).unwrap_or_else(|errors| panic!("{errors}"))
}

/// Replaces every value in the text that the mapping moves.
fn moved(mapping: &Mapping, original: &str) -> String {
    let mut result = original.to_owned();
    for found in Vec::from_iter(text::addresses(original)).into_iter().rev() {
        let old = &original[found.span.clone()];
        if let Some(new) = mapping.value(found.value) {
            result.replace_range(found.span, &text::spell_like(old, new.to));
        }
    }
    result
}
