//! The file of `moved` blocks that a rewrite adds to a root module.

use std::fs;
use std::path::Path;

use derive_more::Display;

use crate::files::replace::Replacement;

const FILE: &str = "reip-moved.tf";
const HEAD: &str = "# These resources keep their state although the address in their key has changed.\n\
                    # Delete this file once every workspace has been applied.\n";

#[derive(Display)]
#[display("\nmoved {{\n  from = {from}\n  to   = {to}\n}}\n")]
pub struct Move {
    pub from: String,
    pub to: String,
}

/// The file with these moves, and the text that it gains. An earlier move may not be applied yet, so
/// its blocks stay, except one that starts at a key which is now declared again.
pub fn file(folder: &Path, moves: &[Move]) -> Option<(Replacement, String)> {
    let path = folder.join(FILE);
    let old = fs::read(&path).ok();
    let mut text =
        old.as_deref().map_or(HEAD.into(), String::from_utf8_lossy).replace("\r\n", "\n");
    let mut added = String::new();
    for next in moves {
        if let Some((head, rest)) = text.split_once(&format!("\nmoved {{\n  from = {}\n", next.to))
        {
            text = format!("{head}{}", rest.split_once("}\n").map_or("", |(_, tail)| tail));
        }
        if !text.contains(&next.to_string()) {
            // Only one block may lead to a key.
            text =
                text.replace(&format!("to   = {}\n", next.to), &format!("to   = {}\n", next.from));
            added += &next.to_string();
        }
    }
    text += &added;
    let shown = if old.is_some() { added.clone() } else { text.clone() };
    (!added.is_empty()).then(|| (Replacement { path, old, new: text.into() }, shown))
}
