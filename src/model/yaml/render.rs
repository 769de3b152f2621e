//! Writes new values. What is in a text already is never written again.

use granit_parser::ScalarStyle;

use super::node::{Kind, Node};

/// A whole text of `documents`, in block style.
pub fn documents(documents: &[Node]) -> String {
    let texts: Vec<_> = documents.iter().map(|root| block(root, 2).join("\n") + "\n").collect();
    texts.join("---\n")
}

/// Whether a plain scalar with this text is something other than a string.
pub fn is_literal(text: &str) -> bool {
    const WORDS: [&str; 11] =
        ["", "~", "null", "true", "false", "yes", "no", "on", "off", "y", "n"];
    let digits = text.trim_start_matches(['-', '+']).replace('_', "").to_ascii_lowercase();
    WORDS.iter().any(|word| text.eq_ignore_ascii_case(word))
        || digits.parse::<f64>().is_ok()
        || ["0x", "0o", "0b", ".inf", ".nan"].iter().any(|prefix| digits.starts_with(prefix))
}

/// Whether the text can stand without quotes in block style.
pub fn fits_plain(text: &str) -> bool {
    let starts_well = text.starts_with(|c: char| c.is_alphanumeric() || "/$._".contains(c))
        || (text.starts_with("--") && !text.starts_with("---"));
    starts_well
        && !text.ends_with([':', ' '])
        && !text.contains(": ")
        && !text.contains(" #")
        && !text.contains(needs_escape)
}

fn needs_escape(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// A string as both YAML and JSON read it.
pub fn quoted(text: &str) -> String {
    let mut out = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => out.extend(['\\', c]),
            '\n' => out.push_str("\\n"),
            _ if needs_escape(c) => out.push_str(&format!("\\u{:04x}", u32::from(c))),
            _ => out.push(c),
        }
    }
    out + "\""
}

/// One line that is valid in any context, and keeps a JSON text JSON.
pub fn flow(node: &Node) -> String {
    match &node.resolved().kind {
        Kind::Scalar { .. } if node.is_null() => "null".to_owned(),
        Kind::Scalar { text, style: ScalarStyle::Plain } if is_literal(text) => text.clone(),
        Kind::Scalar { text, .. } => quoted(text),
        Kind::List { items, .. } => {
            format!("[{}]", items.iter().map(flow).collect::<Vec<_>>().join(", "))
        }
        Kind::Map { .. } | Kind::Alias(_) => {
            let entries: Vec<_> =
                node.fields().map(|(key, value)| flow_entry(key, value)).collect();
            format!("{{{}}}", entries.join(", "))
        }
    }
}

pub fn flow_entry(key: &str, value: &Node) -> String {
    format!("{}: {}", quoted(key), flow(value))
}

/// A value on one line in block context.
pub fn inline(node: &Node) -> String {
    match &node.resolved().kind {
        Kind::Scalar { text, style: ScalarStyle::Plain } if fits_plain(text) => text.clone(),
        Kind::Scalar { .. } | Kind::List { .. } | Kind::Map { .. } | Kind::Alias(_) => flow(node),
    }
}

/// Whether block style puts the value on lines of its own.
pub fn is_nested(node: &Node) -> bool {
    !node.items().is_empty() || !node.entries().is_empty()
}

/// The lines of a value in block style, indenting by `step`.
pub fn block(node: &Node, step: usize) -> Vec<String> {
    if !is_nested(node) {
        return vec![inline(node)];
    }
    let entries = node.fields().flat_map(|(key, value)| block_entry(key, value, step));
    entries.chain(node.items().iter().flat_map(|item| block_item(item, step))).collect()
}

pub fn block_entry(key: &str, value: &Node, step: usize) -> Vec<String> {
    let key = inline(&Node::string(key));
    let (head, body) = match literal_block(value) {
        Some((header, lines)) => (format!("{key}: {header}"), lines),
        None if is_nested(value) => (format!("{key}:"), block(value, step)),
        None => (format!("{key}: {}", inline(value)), Vec::new()),
    };
    std::iter::once(head).chain(body.iter().map(|line| indented(line, step))).collect()
}

pub fn block_item(item: &Node, step: usize) -> Vec<String> {
    let lines = block(item, step).into_iter().enumerate();
    lines.map(|(n, line)| if n == 0 { format!("- {line}") } else { indented(&line, 2) }).collect()
}

pub fn indented(line: &str, by: usize) -> String {
    if line.is_empty() { String::new() } else { " ".repeat(by) + line }
}

/// The header and lines of a text of several lines, if `|` can hold it without further hints.
fn literal_block(node: &Node) -> Option<(&'static str, Vec<String>)> {
    let text = node.text().filter(|text| text.contains('\n'))?;
    let (header, body) = text.strip_suffix('\n').map_or(("|-", text), |body| ("|", body));
    let simple = !body.is_empty()
        && body.trim() == body
        && !body.contains(|c| c != '\n' && c != '\t' && needs_escape(c));
    simple.then(|| (header, body.split('\n').map(str::to_owned).collect()))
}
