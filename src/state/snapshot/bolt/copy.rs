//! Copies a database with other values in one small bucket.
//!
//! The old pages stay as they are. That bucket and the list of buckets are written anew behind
//! them, and the meta pages point there, much as after a commit.

use std::collections::BTreeMap;
use std::os::unix::fs::FileExt;

use super::{Bucket, Database, Entry, Fault, page};

const BUFFER: usize = 1 << 20;

impl Database {
    /// Gives `write` the copy, piece by piece.
    pub fn copy_with(
        &self,
        bucket: &[u8],
        changes: impl IntoIterator<Item = Entry>,
        mut write: impl FnMut(&[u8]) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let (mut meta, size) = (self.meta, self.meta.page_size);
        let changed = page::leaf(meta.pages, &self.entries_with(bucket, changes)?, size)?;
        // A root page and a sequence number, which etcd does not use.
        let value = [meta.pages, 0].map(u64::to_le_bytes).concat();
        let pointer = Entry { key: bucket.to_vec(), value, is_bucket: true };
        let buckets = self.merged(&Bucket::Paged(meta.root), [pointer])?;
        meta.root = meta.pages + changed.len() as u64 / size;
        let root = page::leaf(meta.root, &buckets, size)?;
        meta.pages = meta.root + root.len() as u64 / size;

        write(&meta.encode())?;
        let (mut buffer, end) = (vec![0; BUFFER], self.meta.pages * size);
        for offset in (2 * size..end).step_by(BUFFER) {
            buffer.truncate(usize::try_from(end - offset).unwrap_or(BUFFER));
            self.file.read_exact_at(&mut buffer, offset)?;
            write(&buffer)?;
        }
        write(&changed)?;
        write(&root)
    }

    fn entries_with(
        &self,
        name: &[u8],
        changes: impl IntoIterator<Item = Entry>,
    ) -> Result<Vec<Entry>, Fault> {
        let found = self.buckets()?.into_iter().find(|(found, _)| found == name);
        let (_, bucket) = found.ok_or(Fault::Damaged("one of etcd's buckets is missing"))?;
        self.merged(&bucket, changes)
    }

    fn merged(
        &self,
        bucket: &Bucket,
        changes: impl IntoIterator<Item = Entry>,
    ) -> Result<Vec<Entry>, Fault> {
        let mut entries = BTreeMap::new();
        for entry in self.entries(bucket)?.chain(changes.into_iter().map(Ok)) {
            let entry = entry?;
            entries.insert(entry.key.clone(), entry);
        }
        Ok(entries.into_values().collect())
    }
}
