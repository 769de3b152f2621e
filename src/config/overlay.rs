//! A config as a base with an overlay: the settings that a run gives a node on its way.
//!
//! A last line of comment names the overlay and says how to get the base back. So any later reip
//! recognises these settings and removes them, with or without a state file.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use similar::{Algorithm, DiffOp, DiffTag, capture_diff_slices};

use super::{ConfigError, MachineConfig};

const NOTE: &str = "\n# reip has given this config settings that it will remove: ";

#[derive(Serialize, Deserialize)]
struct Note {
    overlay: String,
    /// In the order of the text.
    undo: Vec<Replacement>,
    /// Of each piece above the note, by which it is found again after somebody else's edit.
    #[serde(with = "hex")]
    checksums: Vec<u8>,
}

/// The base has `was` in the place of these pieces.
#[derive(Serialize, Deserialize)]
struct Replacement {
    pieces: Range<usize>,
    #[serde(with = "hex")]
    was: Vec<u8>,
}

/// Commas count too, or a config on one line would have all its secrets repeated in the note.
fn pieces(text: &str) -> Vec<&str> {
    text.split_inclusive(['\n', ',']).collect()
}

fn checksum(piece: &&str) -> [u8; 2] {
    let mut crc = flate2::Crc::new();
    crc.update(piece.as_bytes());
    (crc.sum() as u16).to_be_bytes()
}

/// Where these of `count` pieces are after the edits, unless they or a neighbour were touched. A line that
/// was added next to them may depend on them.
fn after(edits: &[DiffOp], own: Range<usize>, count: usize) -> Option<Range<usize>> {
    let (first, end) = (own.start.saturating_sub(1), own.end.saturating_add(1).min(count));
    let mut kept = edits.iter().filter(|edit| edit.tag() == DiffTag::Equal);
    let kept = kept.find(|edit| edit.old_range().start <= first && end <= edit.old_range().end)?;
    let is_extended = own.end == count && edits.last() != Some(kept);
    let moved =
        |at: usize| at.checked_sub(kept.old_range().start)?.checked_add(kept.new_range().start);
    Some(moved(own.start)?..moved(own.end)?).filter(|_| !is_extended)
}

impl MachineConfig {
    /// This config, with a note that it is `base` with the named overlay.
    pub fn as_overlay_of(&self, base: &Self, name: &str) -> Result<Self, ConfigError> {
        if self == base {
            return Ok(self.clone());
        }
        let (own, theirs) = (pieces(self.text()), pieces(base.text()));
        let (mut undo, mut start) = (Vec::new(), 0);
        for change in capture_diff_slices(Algorithm::Myers, &own, &theirs) {
            let end = start + change.old_range().len();
            if change.tag() != DiffTag::Equal {
                let was = theirs[change.new_range()].concat().into();
                undo.push(Replacement { pieces: start..end, was });
            }
            start = end;
        }
        let checksums = own.iter().flat_map(checksum).collect();
        let note = Note { overlay: name.into(), undo, checksums };
        Self::parse(format!("{}{NOTE}{}\n", self.text(), serde_json::json!(note)))
    }

    /// The config without its overlay, and with what others have edited since. `None` if it has no
    /// overlay, or if such an edit touches that.
    pub fn base(&self) -> Option<Self> {
        let (_, note) = self.text().rsplit_once(NOTE)?;
        let (note, plain) =
            (serde_json::from_str::<Note>(note.lines().next()?).ok()?, self.without_note());
        let (then, own) = (note.checksums.as_chunks().0, pieces(plain.text()));
        let now = Vec::from_iter(own.iter().map(checksum));
        let edits = capture_diff_slices(Algorithm::Myers, then, &now);
        let (mut base, mut done) = (Vec::new(), 0);
        for Replacement { pieces, was } in note.undo {
            let pieces = after(&edits, pieces, then.len())?;
            base.extend(own.get(done..pieces.start)?.concat().bytes().chain(was));
            done = pieces.end;
        }
        base.extend(own.get(done..)?.concat().bytes());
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

    const SPACED: &str = "machine:\n  type: controlplane\n  token: a\ncluster:\n  id: b\n  secret: c\n  etcd:\n    image: d\n  \
                          network:\n    dnsDomain: e\n";

    fn stopped() -> String {
        let base = MachineConfig::parse(SPACED).unwrap();
        base.with_etcd_stopped().unwrap().as_overlay_of(&base, "stopped").unwrap().text().into()
    }

    #[test]
    fn what_others_have_edited_since_stays_in_the_base() {
        let edits: [fn(&str) -> String; 4] = [
            |text| text.replace("token: a", "token: longer"),
            |text| text.replace("  token: a\n", ""),
            |text| {
                text.replace("machine:\n", "# mine\nmachine:\n  nodeLabels: {zone: a, rack: b}\n")
            },
            |text| format!("{text}---\napiVersion: v1alpha1\nkind: KmsgLogConfig\n"),
        ];
        for edit in edits {
            let edited = MachineConfig::parse(edit(&stopped())).unwrap();
            assert_eq!(edited.base().unwrap().text(), edit(SPACED));
        }
    }

    #[test]
    fn an_edit_in_or_next_to_the_overlay_leaves_no_known_base() {
        for (old, new) in
            [("advertisedSubnets", "listenSubnets"), ("  network:", "    a: b\n  network:")]
        {
            assert_eq!(MachineConfig::parse(stopped().replace(old, new)).unwrap().base(), None);
        }
        assert_eq!(MachineConfig::parse(SPACED).unwrap().base(), None);
    }
}
