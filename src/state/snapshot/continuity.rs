//! Whether a history went on unbroken from an earlier database, once compaction has passed that.
//!
//! A history breaks where a cluster is restored from an older snapshot, forced from a member that
//! was behind, or bootstrapped again. The raft index alone shows none of these for sure: forcing
//! keeps it, and two restores of one snapshot both start it anew.

use std::collections::BTreeSet;

use super::Snapshot;
use super::history::Write;

#[derive(Default)]
pub struct Continuity {
    shares_a_write: bool,
    /// Whether the later database lacks the earlier one's last put, or a deletion after that. A
    /// deletion names only its key, so two histories could too easily have one alike.
    lacks_the_end: bool,
}

impl Continuity {
    /// Takes what the two databases have at one revision, oldest first.
    pub fn note(&mut self, old: Option<&Write>, new: Option<&Write>) {
        let Some(old) = old else { return };
        let is_shared = new == Some(old);
        self.shares_a_write |= is_shared;
        self.lacks_the_end = !is_shared || (old.is_deletion && self.lacks_the_end);
    }

    pub fn is_proved(&self, before: &Snapshot, after: &Snapshot) -> bool {
        !self.lacks_the_end
            || (self.shares_a_write && index_kept_up(before, after) && share_a_log(before, after))
    }
}

/// Each revision takes an entry of the raft log.
fn index_kept_up(before: &Snapshot, after: &Snapshot) -> bool {
    let entries = after.consistent_index().checked_sub(before.consistent_index());
    let revisions = u64::try_from(after.revision() - before.revision()).ok();
    entries.zip(revisions).is_some_and(|(entries, revisions)| entries >= revisions)
}

/// On Talos every break leaves one member, and those that join it get IDs never seen before. So two
/// voters in common rule a break out.
///
/// One is enough if it was alone, since it cannot have been behind. Its ID could have come again
/// with a restore or a bootstrap, but those forget the removed members. A raw copy does not count
/// here: it may come from the member that was removed last, which may have been ahead.
fn share_a_log(before: &Snapshot, after: &Snapshot) -> bool {
    let (old, new) = (voters(before), voters(after));
    let removed = &before.summary.removed;
    match old.intersection(&new).count() {
        0 => false,
        1 => {
            old.len() == 1
                && before.is_hashed()
                && !removed.is_empty()
                && removed.is_subset(&after.summary.removed)
        }
        _ => true,
    }
}

fn voters(snapshot: &Snapshot) -> BTreeSet<u64> {
    snapshot.members().iter().filter(|member| !member.is_learner).map(|member| member.id).collect()
}
