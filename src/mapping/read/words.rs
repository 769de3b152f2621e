//! The words that a mapping file may use, and what resembles them.

pub const SETTINGS: [&str; 6] = ["addresses", "nameservers", "ntp", "endpoint", "patches", "dhcp"];

/// The setting that `word` may be a slip for.
pub fn nearest_setting(word: &str) -> Option<&'static str> {
    let word = word.get(..word.len().min(32))?.to_ascii_lowercase();
    similar::get_close_matches(word.as_str(), &SETTINGS, 1, 0.75)
        .first()
        .and_then(|close| SETTINGS.into_iter().find(|setting| setting == close))
}

/// Whether a word is an address, subnet or range, or a slip for one.
pub fn resembles_address(word: &str) -> bool {
    let count = |mark: u8| word.bytes().filter(|byte| *byte == mark).count();
    let mut groups = word.split(['.', ':', '/', '-', '%']);
    if count(b':') >= 2 {
        groups.all(|group| group.len() <= 5 && group.bytes().all(|b| b.is_ascii_alphanumeric()))
    } else {
        count(b'.') >= 2
            && word.starts_with(|c: char| c.is_ascii_digit())
            && groups
                .all(|g| g.len() <= 6 && g.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'*'))
    }
}

/// Whether an error may show a word. One that could be a password is not.
pub fn is_harmless(word: &str) -> bool {
    let bare = word.trim_end_matches(':');
    bare.bytes().all(|byte| byte == b'-')
        || resembles_address(word)
        || ["keep", "pin"].contains(&bare)
        || nearest_setting(bare).is_some()
}
