//! What a file is, as far as that decides how it may be changed.

use std::path::Path;

use super::sops::{Format, VALUE_MARK};

const PROSE_ENDINGS: [&str; 8] =
    ["md", "mdx", "markdown", "rst", "adoc", "svg", "drawio", "excalidraw"];
const PROSE_NAMES: [&str; 6] = ["readme", "changelog", "changes", "history", "news", "todo"];
const HISTORY_ENDINGS: [&str; 7] = ["log", "tfstate", "backup", "bak", "orig", "rej", "diff"];
const TEMPLATE_ENDINGS: [&str; 7] = ["j2", "jinja", "jinja2", "tpl", "tmpl", "gotmpl", "tftpl"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Prose or history, where an old address may well be meant.
    Prose,
    Sops(Format),
    Template,
    Other,
}

impl Kind {
    pub fn of(path: &Path, text: &str) -> Self {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let (stem, ending) = name.rsplit_once('.').unwrap_or((&name, ""));
        let is_prose = PROSE_ENDINGS.contains(&ending)
            || (PROSE_NAMES.contains(&stem) && ["", "txt"].contains(&ending))
            || HISTORY_ENDINGS.contains(&ending)
            || ending.starts_with("before-")
            // A Talos patch may have this ending too.
            || ending == "patch" && text.contains("\n@@ -");
        match Format::of(ending, text) {
            // A page about sops may quote an encrypted file. sops itself would save it as JSON.
            Some(Format::Yaml | Format::Dotenv | Format::Ini) | None if is_prose => Self::Prose,
            Some(format) => Self::Sops(format),
            None if name.split('.').skip(1).any(|part| TEMPLATE_ENDINGS.contains(&part)) => {
                Self::Template
            }
            None => Self::Other,
        }
    }

    /// Why some of the file cannot be searched, if it is encrypted and sops cannot open it.
    pub fn encrypted_part(self, text: &str) -> Option<String> {
        let has_line = |start: &str| {
            text.contains(start) && text.lines().any(|line| line.trim_start().starts_with(start))
        };
        let tool = match self {
            Self::Prose | Self::Sops(_) => return None,
            _ if has_line("$ANSIBLE_VAULT;") => "Ansible Vault",
            _ if text.contains("\nkind: SealedSecret")
                || text.starts_with("kind: SealedSecret") =>
            {
                "Sealed Secrets"
            }
            _ if has_line("-----BEGIN AGE ENCRYPTED FILE")
                || text.starts_with("age-encryption.org/") =>
            {
                "age"
            }
            _ if has_line("-----BEGIN PGP MESSAGE") => "PGP",
            _ if text.contains(VALUE_MARK) => "sops but has no MAC",
            Self::Template | Self::Other => return None,
        };
        Some(format!(
            "is encrypted with {tool}, so reip cannot read it; check it for old addresses"
        ))
    }
}
