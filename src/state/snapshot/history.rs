//! etcd's bucket of keys: every write that compaction has not removed, filed by its revision.

use prost::Message;
use prost::bytes::Bytes;
use ring::digest::{SHA256, digest};

use super::Fault;
use super::bolt::{Cursor, Entry};

/// A transaction, and the place of one write within it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Revision {
    pub main: i64,
    sub: i64,
}

impl Revision {
    pub fn parse(bytes: &[u8]) -> Result<Self, Fault> {
        let parts = bytes.split_first_chunk().and_then(|(main, rest)| {
            let sub = rest.strip_prefix(b"_")?.try_into().ok()?;
            Some(Self { main: i64::from_be_bytes(*main), sub: i64::from_be_bytes(sub) })
        });
        let valid = parts.filter(|revision| revision.main >= 0 && revision.sub >= 0);
        valid.ok_or(Fault::Damaged("a revision is unreadable"))
    }

    /// The start of the transaction `main`, as etcd stores it.
    pub fn encode(main: i64) -> Vec<u8> {
        [&main.to_be_bytes()[..], b"_", &[0; 8]].concat()
    }
}

/// `mvccpb.KeyValue`. A deletion fills in only the key.
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
struct KeyValue {
    #[prost(bytes = "bytes", tag = "1")]
    key: Bytes,
    #[prost(int64, tag = "2")]
    create_revision: i64,
    #[prost(int64, tag = "3")]
    mod_revision: i64,
    #[prost(int64, tag = "4")]
    version: i64,
    #[prost(bytes = "bytes", tag = "5")]
    value: Bytes,
    #[prost(int64, tag = "6")]
    lease: i64,
}

/// Stands for a key's name, whatever its length.
pub type KeyId = [u8; 16];

/// Not `Debug`: values are the cluster's secrets.
#[derive(PartialEq)]
pub struct Write {
    pub revision: Revision,
    pub is_deletion: bool,
    stored: KeyValue,
}

impl Write {
    pub fn key_id(&self) -> KeyId {
        digest(&SHA256, &self.stored.key).as_ref().first_chunk().copied().unwrap_or_default()
    }

    /// The start of the key's name, safe to print.
    pub fn key_name(&self) -> String {
        self.stored.key.get(..200).unwrap_or(&self.stored.key).escape_ascii().to_string()
    }

    pub fn value_of(&self, key: &str) -> Option<&[u8]> {
        (self.stored.key == key).then_some(&self.stored.value)
    }

    pub fn value_under(&self, prefix: &str) -> Option<&[u8]> {
        self.stored.key.starts_with(prefix.as_bytes()).then_some(&self.stored.value)
    }

    /// Whether the key must have existed at an earlier `revision`, if nothing was written between.
    pub fn existed_at(&self, revision: i64) -> bool {
        self.is_deletion || self.stored.create_revision <= revision
    }
}

#[derive(Debug)]
pub struct History<'a> {
    entries: Cursor<'a>,
    reached: i64,
}

impl<'a> History<'a> {
    pub fn new(entries: Cursor<'a>) -> Self {
        Self { entries, reached: 0 }
    }

    /// The highest revision passed so far.
    pub fn reached(&self) -> i64 {
        self.reached
    }

    fn decode(&mut self, Entry { key, value, .. }: Entry) -> Result<Option<Write>, Fault> {
        let (revision, is_deletion) = match key.split_at_checked(17) {
            Some((revision, b"t")) => (Revision::parse(revision)?, true),
            _ => (Revision::parse(&key)?, false),
        };
        self.reached = revision.main;
        // A restore with `--bump-revision` leaves an empty entry to hold the new revision.
        if value.is_empty() {
            return Ok(None);
        }
        let stored = KeyValue::decode(Bytes::from(value))
            .ok()
            .filter(|stored| is_deletion || stored.mod_revision == revision.main)
            .ok_or(Fault::Damaged("a key is unreadable"))?;
        Ok(Some(Write { revision, is_deletion, stored }))
    }
}

impl Iterator for History<'_> {
    type Item = Result<Write, Fault>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let write = self.entries.next()?.and_then(|entry| self.decode(entry)).transpose();
            if write.is_some() {
                return write;
            }
        }
    }
}
