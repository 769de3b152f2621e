//! A copy from which etcd starts far beyond every revision that a client has seen.
//!
//! Talos restores a snapshot at its own revision, so a client that watches from a later one would
//! wait in silence. Told that its revision is compacted, it lists everything again.

use std::fs::File;
use std::io::Seek;

use super::bolt::Entry;
use super::history::Revision;
use super::{COMPACTION_KEYS, Fault, Snapshot, SnapshotError, trailer};

const BUMP: i64 = 1_000_000_000;

impl Snapshot {
    /// Replaces what `into` holds by a snapshot with a checksum and the same keys, whose revision
    /// is a billion past its own and past `seen`, with everything before it marked as compacted.
    pub fn copy_with_bumped_revision(
        &self,
        seen: i64,
        into: &mut File,
    ) -> Result<(), SnapshotError> {
        self.write_bumped(seen, into)
            .map_err(|fault| SnapshotError { path: self.path.clone(), fault })
    }

    /// etcd never starts below its last finished compaction. As that one counts as finished, the
    /// old writes stay until the next, and prove until then which snapshot was restored.
    fn write_bumped(&self, seen: i64, into: &mut File) -> Result<(), Fault> {
        let revision = self.revision().max(seen).checked_add(BUMP);
        let value = Revision::encode(revision.ok_or(Fault::Damaged("its revision is too high"))?);
        let entry =
            |key: &[u8]| Entry { key: key.to_vec(), value: value.clone(), is_bucket: false };
        into.set_len(0).and_then(|()| into.rewind()).map_err(Fault::Copy)?;
        let mut copy = trailer::Writer::new(into);
        let write = |bytes: &[u8]| copy.write(bytes).map_err(Fault::Copy);
        self.database.copy_with(b"meta", COMPACTION_KEYS.map(entry), write)?;
        copy.finish().map_err(Fault::Copy)
    }
}
