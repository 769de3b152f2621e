//! Reads one file in pieces, so that neither its size nor the length of a line matters.

use std::io::{self, Read};

use encoding_rs::UTF_8;

use super::issuers::Issuers;
use super::{Leftover, Matcher};
use crate::model::text::is_binary;

const PIECE: usize = 64 << 10;

#[derive(Debug)]
pub enum Kind {
    Text,
    Binary,
}

pub fn scan(
    matcher: &Matcher,
    mut file: impl Read,
    mut report: impl FnMut(u64, Leftover),
) -> io::Result<Kind> {
    let (mut bytes, mut text) = (Vec::new(), String::new());
    let (mut is_first, mut issuers, mut line) = (true, Issuers::default(), 1);
    // This decoder follows a byte order mark. It replaces invalid bytes, and addresses are ASCII.
    let mut decoder = UTF_8.new_decoder();
    loop {
        bytes.clear();
        let is_last = file.by_ref().take(PIECE as u64).read_to_end(&mut bytes)? < PIECE;
        text.reserve(decoder.max_utf8_buffer_length(bytes.len()).unwrap_or_default());
        let _ = decoder.decode_to_string(&bytes, &mut text, is_last);
        if std::mem::take(&mut is_first) && is_binary(&text) {
            return Ok(Kind::Binary);
        }

        let (ready, _) = text.split_at(if is_last { text.len() } else { cut(&text) });
        for (offset, found) in matcher.in_piece(ready, &mut issuers) {
            report(line + offset - 1, found.leftover);
        }
        line += ready.matches('\n').count() as u64;
        text.drain(..ready.len());
        if is_last {
            return Ok(Kind::Text);
        }
    }
}

/// Where text can be cut without cutting a value. What is left over is shorter than a piece.
fn cut(text: &str) -> usize {
    let (head, tail) = text.split_at(text.ceil_char_boundary(text.len().saturating_sub(PIECE)));
    let in_value = |c: char| !c.is_ascii() || c.is_ascii_alphanumeric() || ".:/-_[\\".contains(c);
    let gap = tail.rfind('\n').or_else(|| tail.rfind(|c| !in_value(c)));
    gap.map_or(text.len(), |gap| head.len() + gap + 1)
}
