//! Proves that a later database holds everything that an earlier one did.

use std::cmp::Ordering;
use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::continuity::Continuity;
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
    /// Whether the later database is proved to have gone on from the earlier one. False after a
    /// loss, and where compaction has passed the earlier one's revision and left no proof.
    #[serde(default)]
    pub is_unbroken: bool,
}

pub fn compare(before: &Snapshot, after: &Snapshot) -> Result<Comparison, SnapshotError> {
    let mut tracker = Tracker { before, after, statuses: HashMap::new() };
    let mut continuity = Continuity::default();
    side_by_side(before, after, |old, new| {
        tracker.note(old, new);
        continuity.note(old, new);
    })?;
    let is_proved = !tracker.compacted_since() || continuity.is_proved(before, after);
    let result = tracker.close()?;
    Ok(Comparison { is_unbroken: is_proved && result.lost == 0, ..result })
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
enum Status {
    /// Its last write is in both databases.
    Same,
    /// Its last write is only in the earlier one; compaction may explain that.
    Missing,
    /// Its last write is only in the later one, though old enough for the earlier one to have it.
    /// Unless a newer write or a deletion follows, the key has gone back in time.
    Stale,
    Changed,
    Deleted,
    Lost,
}

struct Tracker<'a> {
    before: &'a Snapshot,
    after: &'a Snapshot,
    statuses: HashMap<KeyId, Status>,
}

impl Tracker<'_> {
    /// Takes what the two databases have at one revision.
    fn note(&mut self, old: Option<&Write>, new: Option<&Write>) {
        match (old, new) {
            (Some(old), Some(new)) if old == new => {
                self.update(old, |_| (!old.is_deletion).then_some(Status::Same));
            }
            (Some(old), None) if old.revision.main <= self.after.compacted() => {
                // Compaction removes the oldest writes first, so it leaves none behind this one.
                self.update(old, |status| match status {
                    Some(Status::Same | Status::Stale) => Some(Status::Lost),
                    _ => (!old.is_deletion).then_some(Status::Missing),
                });
            }
            (None, Some(new)) if new.revision.main <= self.before.compacted() => {
                self.update(new, |status| match status {
                    Some(Status::Same | Status::Missing) => Some(Status::Lost),
                    _ => (!new.is_deletion).then_some(Status::Stale),
                });
            }
            (None, Some(new)) if new.revision.main > self.before.revision() => self.note_later(new),
            _ => old
                .into_iter()
                .chain(new)
                .for_each(|write| self.update(write, |_| Some(Status::Lost))),
        }
    }

    fn note_later(&mut self, write: &Write) {
        let compacted = self.after.compacted();
        // Compaction keeps the write that was current at its revision.
        let is_explained = self.compacted_since()
            && (write.revision.main <= compacted || !write.existed_at(compacted));
        let was_alive = !write.is_deletion && write.existed_at(self.before.revision());
        self.update(write, |status| {
            // By its own account the key is old enough for the earlier database to have it.
            if was_alive && status.is_none() {
                return Some(Status::Lost);
            }
            Some(match status? {
                Status::Stale => Status::Lost,
                Status::Missing if !is_explained => Status::Lost,
                _ if write.is_deletion => Status::Deleted,
                Status::Same
                | Status::Missing
                | Status::Changed
                | Status::Deleted
                | Status::Lost => Status::Changed,
            })
        });
    }

    /// Sets a key's status; `None` is for a key that is not alive. A loss is final.
    fn update(&mut self, write: &Write, next: impl FnOnce(Option<Status>) -> Option<Status>) {
        let key = write.key_id();
        let status = self.statuses.remove(&key);
        let status = if status == Some(Status::Lost) { status } else { next(status) };
        self.statuses.extend(status.map(|status| (key, status)));
    }

    fn compacted_since(&self) -> bool {
        self.after.compacted() > self.before.revision()
    }

    fn close(mut self) -> Result<Comparison, SnapshotError> {
        let mut result = Comparison::default();
        let is_explained = self.compacted_since();
        for status in self.statuses.values_mut() {
            *match *status {
                Status::Same => &mut result.unchanged,
                Status::Changed => &mut result.changed,
                Status::Deleted => &mut result.deleted,
                Status::Missing if is_explained => &mut result.compacted_away,
                Status::Missing | Status::Stale | Status::Lost => {
                    *status = Status::Lost;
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
            if self.statuses.remove(&write.key_id()) == Some(Status::Lost) {
                names.push(write.key_name());
            }
        }
        Ok(names)
    }
}
