//! Proves that a later database holds everything that an earlier one did.

use std::cmp::Ordering;
use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::history::{KeyId, Write};
use super::{Snapshot, SnapshotError};

const MOST_EXAMPLES: usize = 5;

/// What became of the keys that were alive in the earlier database. Each counts once.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Comparison {
    pub unchanged: u64,
    /// Written again at a later revision.
    pub changed: u64,
    /// Deleted at a later revision.
    pub deleted: u64,
    /// Missing where compaction has removed the evidence: a deletion and a loss look the same.
    pub compacted_away: u64,
    /// Missing without cause, or with another past. This includes keys that were not alive, such
    /// as one whose deletion was lost.
    pub lost: u64,
    pub lost_examples: Vec<String>,
}

pub fn compare(before: &Snapshot, after: &Snapshot) -> Result<Comparison, SnapshotError> {
    let mut ledger = Ledger { before, after, fates: HashMap::new() };
    side_by_side(before, after, |old, new| ledger.note(old, new))?;
    ledger.close()
}

/// Visits each revision that either database has, oldest first, with the write that each has there.
pub(super) fn side_by_side(
    before: &Snapshot,
    after: &Snapshot,
    mut visit: impl FnMut(Option<&Write>, Option<&Write>),
) -> Result<(), SnapshotError> {
    let (mut olds, mut news) = (before.history()?, after.history()?);
    let (mut old, mut new) = (olds.next().transpose()?, news.next().transpose()?);
    loop {
        let order = match (&old, &new) {
            (None, None) => return Ok(()),
            (Some(old), Some(new)) => old.revision.cmp(&new.revision),
            (Some(_), None) => Ordering::Less,
            (None, Some(_)) => Ordering::Greater,
        };
        visit(old.as_ref().filter(|_| order.is_le()), new.as_ref().filter(|_| order.is_ge()));
        if order.is_le() {
            old = olds.next().transpose()?;
        }
        if order.is_ge() {
            new = news.next().transpose()?;
        }
    }
}

/// What is known of a key, up to the revision reached.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    /// Its last write is in both databases.
    Same,
    /// Its last write is only in the earlier one; compaction may excuse that.
    Missing,
    /// Its last write is only in the later one, though old enough for the earlier one to have it.
    /// Unless a newer write or a deletion follows, the key has gone back in time.
    Stale,
    Changed,
    Deleted,
    Lost,
}

struct Ledger<'a> {
    before: &'a Snapshot,
    after: &'a Snapshot,
    fates: HashMap<KeyId, Fate>,
}

impl Ledger<'_> {
    /// Takes what the two databases have at one revision.
    fn note(&mut self, old: Option<&Write>, new: Option<&Write>) {
        match (old, new) {
            (Some(old), Some(new)) if old == new => {
                self.update(old, |_| (!old.is_deletion).then_some(Fate::Same));
            }
            (Some(old), None) if old.revision.main <= self.after.compacted() => {
                // Compaction removes the oldest writes first, so it leaves none behind this one.
                self.update(old, |fate| match fate {
                    Some(Fate::Same | Fate::Stale) => Some(Fate::Lost),
                    _ => (!old.is_deletion).then_some(Fate::Missing),
                });
            }
            (None, Some(new)) if new.revision.main <= self.before.compacted() => {
                self.update(new, |fate| match fate {
                    Some(Fate::Same | Fate::Missing) => Some(Fate::Lost),
                    _ => (!new.is_deletion).then_some(Fate::Stale),
                });
            }
            (None, Some(new)) if new.revision.main > self.before.revision() => self.note_later(new),
            _ => old
                .into_iter()
                .chain(new)
                .for_each(|write| self.update(write, |_| Some(Fate::Lost))),
        }
    }

    fn note_later(&mut self, write: &Write) {
        let compacted = self.after.compacted();
        // Compaction keeps the write that was current at its revision.
        let excused = self.compacted_since()
            && (write.revision.main <= compacted || !write.existed_at(compacted));
        self.update(write, |fate| {
            Some(match fate? {
                Fate::Stale => Fate::Lost,
                Fate::Missing if !excused => Fate::Lost,
                _ if write.is_deletion => Fate::Deleted,
                _ => Fate::Changed,
            })
        });
    }

    /// Sets a key's fate; `None` is for a key that is not alive. A loss is final.
    fn update(&mut self, write: &Write, next: impl FnOnce(Option<Fate>) -> Option<Fate>) {
        let key = write.key_id();
        let fate = self.fates.remove(&key);
        let fate = if fate == Some(Fate::Lost) { fate } else { next(fate) };
        self.fates.extend(fate.map(|fate| (key, fate)));
    }

    fn compacted_since(&self) -> bool {
        self.after.compacted() > self.before.revision()
    }

    fn close(mut self) -> Result<Comparison, SnapshotError> {
        let mut result = Comparison::default();
        let excused = self.compacted_since();
        for fate in self.fates.values_mut() {
            *match *fate {
                Fate::Same => &mut result.unchanged,
                Fate::Changed => &mut result.changed,
                Fate::Deleted => &mut result.deleted,
                Fate::Missing if excused => &mut result.compacted_away,
                Fate::Missing | Fate::Stale | Fate::Lost => {
                    *fate = Fate::Lost;
                    &mut result.lost
                }
            } += 1;
        }
        result.lost_examples = self.name_some_lost(result.lost)?;
        let (reached, expected) = (self.after.revision(), self.before.revision());
        if reached < expected && result.lost == 0 {
            result.lost = 1;
            result.lost_examples.push(format!("revisions {} to {expected}", reached + 1));
        }
        Ok(result)
    }

    /// Only hashes were kept, so the names take a second reading.
    fn name_some_lost(&mut self, lost: u64) -> Result<Vec<String>, SnapshotError> {
        let mut names = Vec::new();
        for write in self.before.history()?.chain(self.after.history()?) {
            if names.len() == MOST_EXAMPLES || names.len() as u64 == lost {
                break;
            }
            let write = write?;
            if self.fates.remove(&write.key_id()) == Some(Fate::Lost) {
                names.push(write.key_name());
            }
        }
        Ok(names)
    }
}
