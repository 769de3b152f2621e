//! Text that has the form of an address and is something else.

use std::ops::Range;

use super::version::is_version;

/// How far back in free text to look for what an address belongs to.
const LOOK_BACK: usize = 160;

/// Whether the text around an address shows it to be a netmask, a version, a password or the like.
pub fn is_lookalike(text: &str, span: &Range<usize>) -> bool {
    let start = text.ceil_char_boundary(span.start.saturating_sub(LOOK_BACK));
    let before = text.get(start..span.start).unwrap_or_default();
    let line = before.rsplit('\n').next().unwrap_or(before);
    let after = text.get(span.end..).unwrap_or_default();
    is_netmask(line)
        || is_user(line, after)
        || is_issuer(line)
        || (!is_server(text, span)
            && (is_identifier(line)
                || text.get(span.clone()).is_some_and(|it| is_version(before, it, after))))
}

/// The host of a URL, or an address with a port, is one whatever its key is called.
pub fn is_server(text: &str, span: &Range<usize>) -> bool {
    let before = text.get(..span.start).unwrap_or_default().trim_end_matches('[');
    let after = text.get(span.end..).unwrap_or_default().trim_start_matches(']');
    let has_port =
        after.strip_prefix(':').is_some_and(|port| port.starts_with(|c: char| c.is_ascii_digit()));
    has_port
        || before.ends_with("://")
        || (before.ends_with('@') && last_word(before).contains("://"))
}

pub(super) fn last_word(line: &str) -> &str {
    line.rsplit([' ', '\t', '"', '\'']).next().unwrap_or(line)
}

/// The fourth field of the kernel's `ip=client:server:gateway:netmask:…`.
fn is_netmask(line: &str) -> bool {
    last_word(line).strip_prefix("ip=").is_some_and(|fields| {
        let outside_brackets =
            fields.split('[').map(|part| part.rsplit(']').next().unwrap_or(part));
        let unclosed = fields.ends_with('[');
        outside_brackets.map(|part| part.matches(':').count()).sum::<usize>() == 3
            && (unclosed || fields.ends_with(':'))
    })
}

/// Part of `scheme://user:password@`.
fn is_user(line: &str, after: &str) -> bool {
    let ends_authority = |c: char| c.is_whitespace() || "/,\"'@".contains(c);
    last_word(line).rsplit_once("://").is_some_and(|(_, user)| !user.contains(ends_authority))
        && after.chars().take(LOOK_BACK).find(|c| ends_authority(*c)) == Some('@')
}

fn is_issuer(line: &str) -> bool {
    ["service-account-issuer=", "api-audiences="].iter().any(|flag| last_word(line).contains(flag))
}

/// The value of `version: …` or `PASSWORD=…`.
fn is_identifier(line: &str) -> bool {
    let name = line.trim_end_matches([' ', '\t', '"', '\'', ':', '=']);
    let assigned = line.get(name.len()..).is_some_and(|gap| gap.contains([':', '=']));
    assigned && (names_version(name) || names_secret(name))
}

pub fn names_secret(key: &str) -> bool {
    ["password", "passphrase", "secret", "token", "key", "auth", "crt"]
        .iter()
        .any(|word| ends_with_word(key, word))
}

pub fn names_version(key: &str) -> bool {
    ["version", "revision", "tag", "chart"].iter().any(|word| ends_with_word(key, word))
}

fn ends_with_word(key: &str, word: &str) -> bool {
    let tail = key.len().checked_sub(word.len()).and_then(|start| key.get(start..));
    tail.is_some_and(|tail| tail.eq_ignore_ascii_case(word))
}
