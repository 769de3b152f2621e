//! What the newest file of etcd's write-ahead log holds that the database may lack.
//!
//! etcd acknowledges a write once it is in the logs of a quorum. It notes only later that the write
//! is committed, and later still puts it into the database file. After a crash, force-new-cluster
//! drops what is not noted as committed, and a copy of the database lacks what was not applied.

use std::collections::BTreeSet;
use std::io;

use prost::Message;
use prost::bytes::Bytes;

use super::records::{CHECKSUM, Record, Records};

const OWNER: i64 = 1;
const ENTRY: i64 = 2;
const HARD_STATE: i64 = 3;
const SNAPSHOT: i64 = 5;

/// Whose log it is. Each file of etcd's write-ahead log begins with this.
#[derive(Clone, Copy, PartialEq, Eq, Message)]
struct LogOwner {
    #[prost(uint64, tag = "1")]
    member: u64,
    #[prost(uint64, tag = "2")]
    cluster: u64,
}

/// The end of a log. A write is pending until the database has it. A change of the members is
/// pending until it is noted as committed too, since etcd goes by its log when it starts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tail {
    pub member: u64,
    pub cluster: u64,
    pub committed: u64,
    /// The index of the last of `writes`, or 0.
    pub last_write: u64,
    /// The puts, deletions and transactions, and every entry that is not in this file.
    pub writes: u64,
    pub removed: BTreeSet<u64>,
    /// Whether an entry adds a voter or promotes a learner.
    pub adds_voter: bool,
}

/// Reads one file as it is written to this, in pieces of any size.
#[derive(Debug, Default)]
pub struct Log {
    records: Records,
    is_unreadable: bool,
    owner: Option<LogOwner>,
    follows_a_file: bool,
    committed: u64,
    last_index: Option<u64>,
    /// The entries that are known to change no key, by rising index. Any other counts as a write.
    others: Vec<(u64, Effect)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Effect {
    Writes,
    Removes(u64),
    AddsVoter,
    Other,
}

impl Log {
    /// Whether the rest of the file would change nothing.
    pub fn is_at_end(&self) -> bool {
        self.is_unreadable || self.records.is_at_end()
    }

    /// `applied` is the database's raft index. `None` if the file has no owner or is damaged.
    ///
    /// A stream that broke off looks like a log that ends there, so the caller must rule that out.
    pub fn finish(self, applied: u64) -> Option<Tail> {
        let is_whole = !self.is_unreadable && !self.records.is_damaged();
        let LogOwner { member, cluster } = self.owner.filter(|_| is_whole)?;
        let (committed, settled) = (self.committed, self.committed.min(applied));
        // Without an entry of its own, the file cannot say how far the previous one went.
        let guess = committed.saturating_add(self.follows_a_file.into());
        let last = self.last_index.unwrap_or(guess).max(committed);
        let (writes, last_write) = (last.saturating_sub(applied), last);
        let mut tail = Tail { member, cluster, committed, last_write, writes, ..Tail::default() };
        for (index, effect) in self.others.iter().rev().take_while(|(index, _)| *index > settled) {
            tail.writes -= u64::from(*index > applied);
            tail.last_write -= u64::from(*index == tail.last_write);
            tail.adds_voter |= *effect == Effect::AddsVoter;
            if let Effect::Removes(member) = effect {
                tail.removed.insert(*member);
            }
        }
        if tail.writes == 0 {
            tail.last_write = 0;
        }
        Some(tail)
    }

    fn feed(&mut self, mut bytes: &[u8]) {
        while !self.is_unreadable
            && let Some(record) = self.records.next(&mut bytes)
        {
            self.is_unreadable = self.note(record).is_none();
        }
    }

    fn note(&mut self, Record { kind, checksum, data }: Record) -> Option<()> {
        match kind {
            OWNER => self.owner = Some(LogOwner::decode(data).ok()?),
            ENTRY => self.append(&Entry::decode(data).ok()?),
            HARD_STATE => self.committed = HardState::decode(data).ok()?.committed,
            CHECKSUM => self.follows_a_file = checksum != 0,
            SNAPSHOT => {}
            _ => return None,
        }
        Some(())
    }

    /// A new leader may overwrite entries, and with them goes all that followed.
    fn append(&mut self, entry: &Entry) {
        self.others.truncate(self.others.partition_point(|(index, _)| *index < entry.index));
        self.last_index = Some(entry.index);
        // What cannot be understood may be a write.
        let effect = entry.effect().unwrap_or(Effect::Writes);
        self.others.extend((effect != Effect::Writes).then_some((entry.index, effect)));
    }
}

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.feed(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Message)]
struct HardState {
    #[prost(uint64, tag = "3")]
    committed: u64,
}

#[derive(Message)]
#[prost(skip_debug)]
struct Entry {
    #[prost(int32, tag = "1")]
    kind: i32,
    #[prost(uint64, tag = "3")]
    index: u64,
    #[prost(bytes = "bytes", tag = "4")]
    data: Bytes,
}

impl Entry {
    fn effect(&self) -> Option<Effect> {
        const REQUEST: i32 = 0;
        const CONF_CHANGE: i32 = 1;
        match self.kind {
            REQUEST => Request::effect(&self.data),
            CONF_CHANGE => ConfChange::decode(self.data.clone()).ok().map(ConfChange::effect),
            _ => None,
        }
    }
}

/// Both forms of a request to etcd's old v2 store have this field, and no other request does. The
/// older form has other things in the fields of [`Request`].
#[derive(Message)]
struct V2Request {
    #[prost(bytes = "bytes", optional, tag = "2")]
    mark: Option<Bytes>,
}

#[derive(Message)]
#[prost(skip_debug)]
struct Request {
    #[prost(bytes = "bytes", optional, tag = "4")]
    put: Option<Bytes>,
    #[prost(bytes = "bytes", optional, tag = "5")]
    delete_range: Option<Bytes>,
    #[prost(bytes = "bytes", optional, tag = "6")]
    transaction: Option<Bytes>,
}

impl Request {
    fn effect(data: &Bytes) -> Option<Effect> {
        if V2Request::decode(data.clone()).ok()?.mark.is_some() {
            return Some(Effect::Other);
        }
        let Self { put, delete_range, transaction } = Self::decode(data.clone()).ok()?;
        Some(put.or(delete_range).or(transaction).map_or(Effect::Other, |_| Effect::Writes))
    }
}

#[derive(Message)]
struct ConfChange {
    #[prost(int32, tag = "2")]
    kind: i32,
    #[prost(uint64, tag = "3")]
    member: u64,
}

impl ConfChange {
    fn effect(self) -> Effect {
        const ADD_VOTER: i32 = 0;
        const REMOVE: i32 = 1;
        match self.kind {
            ADD_VOTER => Effect::AddsVoter,
            REMOVE => Effect::Removes(self.member),
            _ => Effect::Other,
        }
    }
}
