//! Splits one file of etcd's write-ahead log into records, and checks each.
//!
//! A record has its length before it and is padded to eight bytes. Its checksum covers its data
//! and that of all records before it. After the last come zeros, as etcd reserves 64 MB per file.

use prost::Message;
use prost::bytes::Bytes;
use prost::encoding::decode_varint;

const PREFIX: usize = 8;
/// Far above what etcd accepts: 1.5 MiB, unless raised.
const LONGEST: usize = 64 << 20;
/// What a disk writes whole or not at all.
const SECTOR: usize = 512;
/// The kind of record that begins a file, with the checksum that the previous file ended on.
pub const CHECKSUM: i64 = 4;

/// Not `Debug`: the data holds the cluster's secrets.
#[derive(Message)]
#[prost(skip_debug)]
pub struct Record {
    #[prost(int64, tag = "1")]
    pub kind: i64,
    #[prost(uint32, tag = "2")]
    pub checksum: u32,
    #[prost(bytes = "bytes", tag = "3")]
    pub data: Bytes,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    #[default]
    Reading,
    Ended,
    Damaged,
}

#[derive(Default, derive_more::Debug)]
pub struct Records {
    state: State,
    /// What has come of the next record, from its length on.
    #[debug(skip)]
    frame: Vec<u8>,
    /// Where in its sector that record begins.
    offset: usize,
    checksum: u32,
}

impl Records {
    /// Takes bytes off `input` until a record is whole. `None` if they ran out, or the log did.
    pub fn next(&mut self, input: &mut &[u8]) -> Option<Record> {
        if self.is_at_end() {
            return None;
        }
        self.fill(PREFIX, input)?;
        let prefix = u64::from_le_bytes(*self.frame.first_chunk()?);
        let Some(length) = record_length(prefix) else {
            self.state = if prefix == 0 { State::Ended } else { State::Damaged };
            return None;
        };
        self.fill(PREFIX + length.next_multiple_of(8), input)?;
        let record = self.frame.get(PREFIX..PREFIX + length).map(Record::decode);
        let Some(record) = record.and_then(Result::ok).filter(|record| self.verify(record)) else {
            self.state = if self.has_unwritten_sector() { State::Ended } else { State::Damaged };
            return None;
        };
        self.offset = (self.offset + self.frame.len()) % SECTOR;
        self.frame.clear();
        Some(record)
    }

    pub fn is_at_end(&self) -> bool {
        self.state != State::Reading
    }

    /// Whether something other than a crash spoiled a record, so that more may follow it.
    pub fn is_damaged(&self) -> bool {
        self.state == State::Damaged || self.has_wrong_length() == Some(true)
    }

    fn fill(&mut self, length: usize, input: &mut &[u8]) -> Option<()> {
        let (taken, rest) =
            input.split_at(length.saturating_sub(self.frame.len()).min(input.len()));
        self.frame.extend_from_slice(taken);
        *input = rest;
        (self.frame.len() >= length).then_some(())
    }

    fn verify(&mut self, record: &Record) -> bool {
        let is_first = record.kind == CHECKSUM && self.checksum == 0;
        self.checksum =
            if is_first { record.checksum } else { crc32c(self.checksum, &record.data) };
        self.checksum == record.checksum
    }

    /// This is how etcd, too, tells a write that a crash interrupted.
    fn has_unwritten_sector(&self) -> bool {
        let body = self.frame.get(PREFIX..).unwrap_or_default();
        let (first, rest) = body.split_at(body.len().min(SECTOR - (self.offset + PREFIX) % SECTOR));
        rest.chunks(SECTOR).chain([first]).any(|part| part.iter().all(|byte| *byte == 0))
    }

    /// A length that damage has raised reaches into the zeros, and would pass for a torn write. The
    /// length of the data, which is the record's third and last field, gives that away.
    fn has_wrong_length(&self) -> Option<bool> {
        let (prefix, body) = self.frame.split_first_chunk()?;
        let (mut rest, mut value) = (body, 0);
        for tag in [0x08, 0x10, 0x1a] {
            rest = rest.strip_prefix(&[tag])?;
            value = decode_varint(&mut rest).ok()?;
        }
        let length = record_length(u64::from_le_bytes(*prefix))?;
        Some(value > 0 && length.checked_sub(body.len() - rest.len())? as u64 != value)
    }
}

/// The highest byte gives the padding, which also follows from the length.
fn record_length(prefix: u64) -> Option<usize> {
    let length = usize::try_from(prefix << 8 >> 8).ok()?;
    (1..=LONGEST).contains(&length).then_some(length)
}

fn crc32c(previous: u32, bytes: &[u8]) -> u32 {
    static TABLE: [u32; 256] = {
        let (mut table, mut step) = ([0; 256], 0);
        while step < 256 * 8 {
            let value = if step % 8 == 0 { step as u32 / 8 } else { table[step / 8] };
            table[step / 8] = (value >> 1) ^ ((value & 1) * 0x82f6_3b78);
            step += 1;
        }
        table
    };
    !bytes.iter().fold(!previous, |sum, byte| TABLE[usize::from(sum as u8 ^ byte)] ^ (sum >> 8))
}
