//! A config as a base with an overlay: the settings that a run gives a node on its way.
//!
//! A last line of comment names the overlay and says how to get the base back. So any later reip
//! recognises these settings and removes them, with or without a state file.

use serde::{Deserialize, Serialize};
use similar::{Algorithm, DiffTag, capture_diff_slices};

use super::temporary::sha256;
use super::{ConfigError, MachineConfig};

const NOTE: &str = "\n# reip has given this config settings that it will remove: ";

#[derive(Serialize, Deserialize)]
struct Note {
    overlay: String,
    /// In the order of the text.
    undo: Vec<Replacement>,
    /// Of the text above the note. If it differs, somebody else has edited the config too.
    #[serde(with = "hex")]
    sha256: Vec<u8>,
}

/// The base has `was` in the place of these bytes.
#[derive(Serialize, Deserialize)]
struct Replacement {
    from: usize,
    to: usize,
    #[serde(with = "hex")]
    was: Vec<u8>,
}

/// Commas count too, or a config on one line would have all its secrets repeated in the note.
fn pieces(text: &str) -> Vec<&str> {
    text.split_inclusive(['\n', ',']).collect()
}

impl MachineConfig {
    /// This config, with a note that it is `base` with the named overlay.
    pub fn as_overlay_of(&self, base: &Self, name: &str) -> Result<Self, ConfigError> {
        if self == base {
            return Ok(self.clone());
        }
        let (own, theirs) = (pieces(self.text()), pieces(base.text()));
        let (mut undo, mut from) = (Vec::new(), 0);
        for change in capture_diff_slices(Algorithm::Myers, &own, &theirs) {
            let to = from + own[change.old_range()].iter().map(|piece| piece.len()).sum::<usize>();
            if change.tag() != DiffTag::Equal {
                undo.push(Replacement {
                    from,
                    to,
                    was: theirs[change.new_range()].concat().into(),
                });
            }
            from = to;
        }
        let note = Note { overlay: name.into(), undo, sha256: sha256(self.text().as_bytes()) };
        Self::parse(format!("{}{NOTE}{}\n", self.text(), serde_json::json!(note)))
    }

    /// `None` unless it has an overlay, and nobody has edited it since.
    pub fn base(&self) -> Option<Self> {
        let (text, note) = self.text().rsplit_once(NOTE)?;
        let (text, note) = (text.as_bytes(), serde_json::from_str::<Note>(note).ok()?);
        (sha256(text) == note.sha256).then_some(())?;
        let (mut base, mut done) = (Vec::new(), 0);
        for Replacement { from, to, was } in note.undo {
            base.extend(text.get(done..from)?.iter().chain(&was));
            done = to;
        }
        base.extend(text.get(done..)?);
        Self::parse(String::from_utf8(base).ok()?).ok()
    }

    /// The same settings, ready to be edited or shown.
    pub fn without_note(&self) -> Self {
        let stripped = || {
            let (above, note) = self.text().rsplit_once(NOTE)?;
            let below = note.split_once('\n').map_or("", |(_, below)| below);
            let gap = if below.is_empty() || above.ends_with('\n') { "" } else { "\n" };
            Self::parse(format!("{above}{gap}{below}")).ok()
        };
        stripped().unwrap_or_else(|| self.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BLOCK: &str = "machine: # é\r\n  type: init\r\n  token: secret\r\ncluster:\r\n  etcd: {}";
    const FLOW: &str = r#"{"machine": {"type": "init", "token": "secret", "a": 1}, "cluster": {}}"#;

    #[test]
    fn the_base_comes_back_byte_for_byte_and_the_note_repeats_no_secret() {
        for text in [BLOCK, FLOW] {
            let base = MachineConfig::parse(text).unwrap();
            let stopped = base.with_etcd_stopped().unwrap();
            let noted = stopped.as_overlay_of(&base, "etcd stopped").unwrap();
            assert_eq!((noted.base(), noted.without_note()), (Some(base), stopped));
            assert!(!noted.text().contains(&hex::encode("secret")));
        }
    }

    #[test]
    fn a_config_that_was_edited_since_has_no_known_base() {
        let base = MachineConfig::parse(BLOCK).unwrap();
        let noted = base.with_etcd_stopped().unwrap().as_overlay_of(&base, "stopped").unwrap();
        let edited = MachineConfig::parse(noted.text().replace("secret", "secrex")).unwrap();
        assert_eq!((edited.base(), base.base()), (None, None));
    }
}
