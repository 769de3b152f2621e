//! etcd's files as a node serves them: the database, a snapshot of it, and the write-ahead log.

use prost::encoding::{bytes, uint64};
use ring::digest::{SHA256, digest};
use serde_json::json;

use super::data::{Database, Replica};
use crate::world::name_of;

const PAGE: usize = 1024;
const HEADER: usize = 16;
/// The key under which a file says which database it was made from.
const SERIAL: &[u8] = b"simulation";

type Entries = Vec<(Vec<u8>, Vec<u8>)>;

/// Protobuf, with numbers in some fields and bytes in others.
fn message(numbers: &[(u32, u64)], texts: &[(u32, &[u8])]) -> Vec<u8> {
    let mut message = Vec::new();
    numbers.iter().for_each(|(tag, number)| uint64::encode(*tag, number, &mut message));
    texts.iter().for_each(|(tag, text)| bytes::encode(*tag, &text.to_vec(), &mut message));
    message
}

fn revision(main: i64) -> Vec<u8> {
    [&main.to_be_bytes()[..], b"_", &[0; 8]].concat()
}

/// A bbolt file whose buckets all lie in its root page.
pub fn database(data: &Database, serial: usize) -> Vec<u8> {
    let write = |&(main, write): &(i64, u32)| {
        let (key, at) = (format!("/ack/{write}"), main as u64);
        (revision(main), message(&[(2, at), (3, at), (4, 1)], &[(1, key.as_bytes())]))
    };
    let members = data.listed().map(|(node, id, member)| {
        let name = if member.has_started { name_of(node).to_string() } else { String::new() };
        let urls = member.peers.list().into_iter().map(|at| format!("https://{at}:2380"));
        let urls = Vec::from_iter(urls);
        let value =
            json!({"id": id, "name": name, "peerURLs": urls, "isLearner": member.is_learner});
        (format!("{id:x}").into_bytes(), value.to_string().into_bytes())
    });
    let removed = data.removed.iter().map(|id| (format!("{id:x}").into_bytes(), b"removed".into()));
    let meta = [
        (&b"consistent_index"[..], data.index.to_be_bytes().to_vec()),
        (b"finishedCompactRev", revision(data.compacted)),
        (SERIAL, serial.to_be_bytes().to_vec()),
    ];
    let buckets: [(&str, Entries); 4] = [
        ("key", data.writes.iter().map(write).collect()),
        ("members", members.collect()),
        ("members_removed", removed.collect()),
        ("meta", meta.map(|(key, value)| (key.to_vec(), value)).into()),
    ];
    let inline =
        |(name, entries): (&str, _)| (name.into(), [vec![0; 16], leaf(entries, 0)].concat());
    let mut root = leaf(buckets.map(inline).into(), 1);
    let pages = root.len().div_ceil(PAGE);
    root[..8].copy_from_slice(&2u64.to_le_bytes());
    root[12..16].copy_from_slice(&(pages as u32 - 1).to_le_bytes());
    root.resize(pages * PAGE, 0);
    [meta_page(2 + pages), meta_page(2 + pages), root].concat()
}

fn leaf(mut entries: Entries, flags: u32) -> Vec<u8> {
    entries.sort();
    entries.dedup();
    let mut page = vec![0; HEADER];
    page[8] = 2;
    page[10..12].copy_from_slice(&(entries.len() as u16).to_le_bytes());
    let mut start = HEADER * (1 + entries.len());
    for (key, value) in &entries {
        let fields = [flags as usize, start - page.len(), key.len(), value.len()];
        page.extend(fields.into_iter().flat_map(|field| (field as u32).to_le_bytes()));
        start += key.len() + value.len();
    }
    entries.iter().for_each(|(key, value)| page.extend([&key[..], value].concat()));
    page
}

fn meta_page(pages: usize) -> Vec<u8> {
    let short = [0xED0C_DAED, 2, PAGE as u32, 0].map(u32::to_le_bytes).concat();
    let fields = [short, [2, 0, u64::MAX, pages as u64, 1].map(u64::to_le_bytes).concat()].concat();
    let fnv = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
    let checksum = fields.iter().fold(0xcbf2_9ce4_8422_2325, fnv);
    let mut page = [&[0; HEADER][..], &fields, &checksum.to_le_bytes()].concat();
    page.resize(PAGE, 0);
    page
}

pub fn with_checksum(database: Vec<u8>) -> Vec<u8> {
    [&database, digest(&SHA256, &database).as_ref()].concat()
}

/// The serial number in a snapshot, and the revision up to which it is marked as compacted.
pub fn read_snapshot(file: &[u8]) -> Option<(usize, i64)> {
    let (database, checksum) = file.split_last_chunk::<32>()?;
    let after = |key: &[u8]| {
        let start = database.windows(key.len()).rposition(|part| part == key)? + key.len();
        database[start..].first_chunk().copied()
    };
    let found =
        (usize::from_be_bytes(after(SERIAL)?), i64::from_be_bytes(after(b"finishedCompactRev")?));
    (digest(&SHA256, database).as_ref() == checksum).then_some(found)
}

pub fn log(replica: &Replica) -> Vec<u8> {
    const PUT: &[u8] = &[0x22, 0];
    let applied = replica.database.index;
    let mut records = vec![
        (4, Vec::new()),
        (1, message(&[(1, replica.member), (2, replica.cluster)], &[])),
        (2, message(&[(3, applied)], &[])),
        (3, message(&[(3, applied)], &[])),
    ];
    records.extend(replica.unapplied.map(|_| (2, message(&[(3, applied + 1)], &[(4, PUT)]))));
    let (mut file, mut checksum) = (Vec::new(), 0u32);
    for (kind, data) in records {
        let bit = |sum: u32, _| (sum >> 1) ^ ((sum & 1) * 0x82f6_3b78);
        checksum =
            !data.iter().fold(!checksum, |sum, byte| (0..8).fold(sum ^ u32::from(*byte), bit));
        let record = message(&[(1, kind), (2, checksum.into())], &[(3, &data)]);
        file.extend((record.len() as u64).to_le_bytes().into_iter().chain(record));
        file.resize(file.len().next_multiple_of(8), 0);
    }
    // etcd fills the file with zeros beforehand.
    file.resize(file.len() + 64, 0);
    file
}
