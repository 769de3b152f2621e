//! Reads and copies bbolt, the B+tree file in which etcd keeps its data. It never changes one.

mod copy;
mod cursor;
mod meta;
mod page;

use std::fs::File;

pub use cursor::{Cursor, Entry};

use super::Fault;
use meta::Meta;

/// etcd has about ten. The limit keeps a damaged file from having one tree walked endlessly.
const MOST_BUCKETS: usize = 64;

#[derive(Debug)]
pub struct Database {
    file: File,
    meta: Meta,
}

/// The root of a tree.
#[derive(Debug)]
pub enum Bucket {
    Paged(u64),
    /// A small bucket is one leaf, stored as its parent's value.
    Inline(Vec<u8>),
}

impl Database {
    pub fn open(file: &File, size: u64) -> Result<Self, Fault> {
        let meta = Meta::newest(file)?;
        if meta.pages.checked_mul(meta.page_size).is_none_or(|needed| needed > size) {
            return Err(Fault::Truncated);
        }
        Ok(Self { file: file.try_clone()?, meta })
    }

    /// The top-level buckets and their names. etcd nests none.
    pub fn buckets(&self) -> Result<Vec<(Vec<u8>, Bucket)>, Fault> {
        let mut buckets = Vec::new();
        for entry in self.entries(&Bucket::Paged(self.meta.root))? {
            let Entry { key, value, is_bucket } = entry?;
            if !is_bucket || buckets.len() == MOST_BUCKETS {
                return Err(Fault::Damaged("its root is not a list of etcd's buckets"));
            }
            // A root page and a sequence number, then the leaf if there is no root page.
            buckets.push(match u64::from_le_bytes(field(&value, 0)?) {
                0 => (key, Bucket::Inline(value.get(16..).unwrap_or_default().to_vec())),
                root => (key, Bucket::Paged(root)),
            });
        }
        Ok(buckets)
    }

    /// The entries of a bucket, in the order of their keys.
    pub fn entries(&self, bucket: &Bucket) -> Result<Cursor<'_>, Fault> {
        Cursor::new(self, bucket)
    }
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> Result<[u8; N], Fault> {
    let field = bytes.get(offset..).and_then(|rest| rest.first_chunk());
    field.copied().ok_or(Fault::Damaged("a header is cut short"))
}
