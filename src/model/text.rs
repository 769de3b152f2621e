//! Turns the bytes of a file into text, and has small helpers for messages.

use std::borrow::Cow;
use std::fmt::Display;

use encoding_rs::{Encoding, UTF_8};

#[derive(Debug, thiserror::Error)]
pub enum NotText {
    #[error("is not text, or is UTF-16 without a byte order mark; save the file as UTF-8")]
    Binary,
    #[error("line {line}: not {encoding} text; save the file as UTF-8")]
    Damaged { line: usize, encoding: &'static str },
}

/// Reads UTF-8, or the encoding that a byte order mark names. The mark stays in the text, so that
/// the file can be written back byte for byte.
pub fn decode(bytes: &[u8]) -> Result<(Cow<'_, str>, &'static Encoding), NotText> {
    let encoding = Encoding::for_bom(bytes).map_or(UTF_8, |(marked, _)| marked);
    let (text, is_damaged) = encoding.decode_without_bom_handling(bytes);
    if is_binary(&text) {
        return Err(NotText::Binary);
    }
    if is_damaged {
        let good = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
        let line = good.matches('\n').count() + 1;
        return Err(NotText::Damaged { line, encoding: encoding.name() });
    }
    Ok((text, encoding))
}

/// Whether there is a NUL character near the start. Git uses the same test.
pub fn is_binary(text: &str) -> bool {
    text.bytes().take(8000).any(|byte| byte == 0)
}

/// `a, b, c`, or `none`.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "none".into() } else { items.join(", ") }
}

/// Like [`list`], but a long one ends in `and 12 more`.
pub fn first_few(items: impl ExactSizeIterator<Item = impl Display>) -> String {
    const SHOWN: usize = 8;
    match items.len().saturating_sub(SHOWN) {
        0 => list(items),
        more => format!("{} and {more} more", list(items.take(SHOWN))),
    }
}

/// `1 key`, `2 keys`.
pub fn count<N: Display + PartialEq + From<u8>>(number: N, noun: &str) -> String {
    let ending = match noun {
        _ if number == N::from(1) => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{number} {noun}{ending}")
}
