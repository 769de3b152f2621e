//! Searches every key and every text of one object.

use std::fmt::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::is_core;
use crate::clients::kube::Resource;
use crate::kubernetes::edits;
use crate::kubernetes::leftovers::{Hit, Spot};
use crate::mapping::search::{Matcher, content};
use crate::model::Object;

pub fn search(matcher: &Matcher, kind: &Resource, object: &Object, mut report: impl FnMut(Hit)) {
    let mut hit =
        |spot| report(Hit { api_version: kind.api_version.clone(), object: object.id(), spot });
    let (is_secret, mut holds_one) = (is_core(kind, "Secret"), false);
    let encoded = if is_secret { "data" } else { "binaryData" };
    let mut found = |spot| if is_secret { holds_one = true } else { hit(Some(spot)) };
    for (key, value) in object.0.as_object().into_iter().flatten() {
        let is_encoded = key == encoded && kind.group().is_empty();
        Search { matcher, is_encoded, field: String::new(), found: &mut found }.entry(key, value);
    }
    if holds_one {
        hit(None);
    }
}

struct Search<'a> {
    matcher: &'a Matcher<'a>,
    /// Whether texts are in base64.
    is_encoded: bool,
    field: String,
    found: &'a mut dyn FnMut(Spot),
}

impl Search<'_> {
    fn entry(&mut self, key: &str, value: &Value) {
        let outer = self.field.len();
        self.field = edits::entry(&self.field, key);
        self.text(key);
        self.value(value);
        self.field.truncate(outer);
    }

    fn value(&mut self, value: &Value) {
        match value {
            Value::Object(map) => map.iter().for_each(|(key, value)| self.entry(key, value)),
            Value::Array(items) => {
                let outer = self.field.len();
                for (index, item) in items.iter().enumerate() {
                    let _ = write!(self.field, "[{index}]");
                    self.value(item);
                    self.field.truncate(outer);
                }
            }
            Value::String(text) if self.is_encoded => {
                self.file(&BASE64_STANDARD.decode(text).unwrap_or_default());
            }
            Value::String(text) => self.text(text),
            _ => {}
        }
    }

    fn text(&mut self, text: &str) {
        // Few texts hold an address, and reading one as a file costs more.
        if !self.matcher.in_text(text).is_empty() {
            self.file(text.as_bytes());
        }
    }

    /// A value may be a whole file, with lines to count and with pinned token issuers.
    fn file(&mut self, bytes: &[u8]) {
        let has_lines = bytes.trim_ascii_end().contains(&b'\n');
        // Reading from memory cannot fail.
        let _ = content::scan(self.matcher, bytes, |line, leftover| {
            let (field, line) = (self.field.clone(), has_lines.then_some(line));
            (self.found)(Spot { field, line, leftover });
        });
    }
}
