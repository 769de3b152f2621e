//! Reads YAML as Talos does, and writes it in talosctl's layout.

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde_json::Value;

fn options() -> serde_saphyr::Options {
    // `off` is a word, `0644` is octal, and errors must not quote the key on the next line.
    serde_saphyr::options! { strict_booleans: true, legacy_octal_numbers: true, with_snippet: false }
}

pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    Ok(serde_saphyr::from_str_with_options(text.trim_start_matches('\u{feff}'), options())?)
}

pub fn documents(text: &str) -> Result<Vec<Value>> {
    Ok(serde_saphyr::from_str_multiple_with_options(text, options())?)
}

/// Writes one document. `comments` pairs a key with the remark that follows it.
pub fn write(value: &Value, comments: &[(&str, &str)]) -> String {
    lines(value, comments).into_iter().map(|line| line + "\n").collect()
}

fn lines(value: &Value, comments: &[(&str, &str)]) -> Vec<String> {
    let mut out = Vec::new();
    match value {
        Value::Object(map) if is_block(value) => {
            for (key, value) in map {
                let comment = comments.iter().find(|(about, _)| about == key);
                let comment = comment.map(|(_, text)| format!(" # {text}")).unwrap_or_default();
                let (key, inner) = (scalar(key), lines(value, comments));
                if is_block(value) {
                    out.push(format!("{key}:{comment}"));
                    out.extend(inner.iter().map(|line| format!("    {line}")));
                } else {
                    out.push(format!("{key}: {}{comment}", inner.concat()));
                }
            }
        }
        Value::Array(items) if is_block(value) => {
            for item in items {
                let inner = lines(item, comments).into_iter().enumerate();
                out.extend(
                    inner.map(|(at, line)| format!("{} {line}", if at == 0 { '-' } else { ' ' })),
                );
            }
        }
        Value::String(text) => out.push(scalar(text)),
        other => out.push(other.to_string()),
    }
    out
}

fn is_block(value: &Value) -> bool {
    value.as_object().is_some_and(|map| !map.is_empty())
        || value.as_array().is_some_and(|items| !items.is_empty())
}

fn scalar(text: &str) -> String {
    let plain = text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "./:+=_-".contains(c))
        && !text.ends_with(':')
        && text.parse::<f64>().is_err()
        && !["true", "false", "null", "on", "off", "yes", "no"].contains(&text);
    if plain { text.to_owned() } else { Value::from(text).to_string() }
}
