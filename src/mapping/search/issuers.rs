//! Token issuers and audiences. The move pins them to the old endpoint, so that tokens stay valid;
//! they are compared and never dialled.

use std::ops::Range;

use crate::model::TOKEN_FLAGS as FLAGS;

/// These are issuers only in the document below. Elsewhere they may be an OIDC server's address.
const FIELDS: [&str; 3] = ["issuerURL", "issuers", "audiences"];
const DOCUMENT: &str = "KubeServiceAccountConfig";

/// Follows words rather than syntax, so that it works on YAML, JSON, flags and templates alike.
#[derive(Debug, Default)]
pub struct Issuers {
    in_document: bool,
    in_value: bool,
}

impl Issuers {
    /// The bytes of the pinned URLs in the next piece of a file.
    pub fn pinned(&mut self, text: &str) -> Vec<Range<usize>> {
        let is_relevant = || FLAGS.iter().chain([&DOCUMENT]).any(|word| text.contains(word));
        if !self.in_value && !self.in_document && !is_relevant() {
            return Vec::new();
        }
        let is_gap = |c: char| c.is_whitespace() || "\"',=[]{}".contains(c);
        let (mut pinned, mut start) = (Vec::new(), 0);
        // Brackets around an IPv6 address are part of its URL.
        let mut in_brackets = false;
        for piece in text.split_inclusive(is_gap) {
            let word = piece.trim_end_matches(is_gap);
            if word.contains("://") || in_brackets {
                pinned.extend(self.in_value.then_some(start..start + word.len()));
                in_brackets = piece.ends_with("://[") || piece.ends_with(']') && in_brackets;
            } else {
                self.word(word.trim_end_matches(':'), piece.ends_with(','));
            }
            start += piece.len();
        }
        pinned
    }

    fn word(&mut self, word: &str, in_list: bool) {
        self.in_document = (self.in_document || word == DOCUMENT) && word != "---";
        let opens = FLAGS.iter().any(|flag| word.ends_with(flag))
            || self.in_document && FIELDS.contains(&word);
        // A JSON patch has the flag in its `path` and the URL in its `value`.
        self.in_value = opens || self.in_value && (in_list || ["", "-", "value"].contains(&word));
    }
}
