//! What the write-ahead log says is pending, against what etcd then does.

use std::io::{Read, Write};

use etcd_client::{Txn, TxnOp};
use prost::encoding::{bytes, encode_varint};
use reip::state::snapshot::{Log, Tail};

use crate::etcd::{Disk, Etcd, open};

/// Reads no further than it must, in pieces that fit no record.
fn tail(disk: &Disk, applied: u64) -> Tail {
    let (mut file, mut log, mut piece) = (disk.log(), Log::default(), [0; 1001]);
    while !log.is_at_end() {
        file.read_exact(&mut piece).unwrap();
        log.write_all(&piece).unwrap();
    }
    log.finish(applied).unwrap()
}

fn applied(disk: &Disk) -> u64 {
    open(&disk.database()).consistent_index()
}

async fn has(etcd: &mut Etcd, key: &str) -> bool {
    etcd.client.get(key, None).await.unwrap().count() == 1
}

#[tokio::test]
async fn the_acknowledged_write_that_forcing_drops_is_counted() {
    let mut etcd = Etcd::start().await;
    let second = etcd.grow().await;
    etcd.put("kept", "value").await;
    etcd.snapshot().await;
    etcd.put("last", "value").await;
    let (ids, index) = (etcd.ids().await, etcd.client.status().await.unwrap().raft_index());
    let [disk, _] = [etcd.kill(), second.kill()];

    let tail = tail(&disk, applied(&disk));
    assert_eq!((tail.member, tail.cluster), ids);
    assert_eq!((tail.committed, tail.last_write, tail.writes), (index - 1, index, 1));
    let mut forced = disk.force_new_cluster().await;
    assert!(has(&mut forced, "kept").await && !has(&mut forced, "last").await);
}

#[tokio::test]
async fn nothing_is_counted_where_forcing_drops_no_write() {
    let mut etcd = Etcd::start().await;
    let second = etcd.grow().await;
    etcd.put("last", "value").await;
    etcd.snapshot().await;
    etcd.client.lease_grant(3600, None).await.unwrap();
    let [disk, _] = [etcd.kill(), second.kill()];

    let tail = tail(&disk, applied(&disk));
    assert_eq!((tail.last_write, tail.writes, tail.adds_voter), (0, 0, false));
    assert!(has(&mut disk.force_new_cluster().await, "last").await);
}

#[tokio::test]
async fn a_write_that_the_database_has_outlasts_forcing_though_its_commit_is_not_noted() {
    let mut etcd = Etcd::start().await;
    let second = etcd.grow().await;
    etcd.put("last", "value").await;
    etcd.snapshot().await;
    let [disk, _] = [etcd.kill(), second.kill()];

    let tail = tail(&disk, applied(&disk));
    assert_eq!((tail.committed + 1, tail.writes), (applied(&disk), 0));
    assert!(has(&mut disk.force_new_cluster().await, "last").await);
}

#[tokio::test]
async fn only_requests_that_change_keys_are_writes() {
    let mut etcd = Etcd::start().await;
    let mut second = etcd.grow().await;
    let grown = etcd.client.status().await.unwrap().raft_index();
    etcd.put("a", "value").await;
    etcd.delete("a").await;
    let lease = etcd.client.lease_grant(3600, None).await.unwrap().id();
    etcd.client.txn(Txn::new().and_then([TxnOp::put("b", "value", None)])).await.unwrap();
    let last_write = etcd.client.status().await.unwrap().raft_index();
    etcd.compact(3).await;
    etcd.client.lease_revoke(lease).await.unwrap();
    let (removed, _) = second.ids().await;
    etcd.client.member_remove(removed).await.unwrap();
    let disk = etcd.kill();

    for (applied, adds_voter) in [(0, true), (grown, false)] {
        let tail = tail(&disk, applied);
        assert_eq!((tail.writes, tail.last_write), (3, last_write));
        assert_eq!((tail.removed, tail.adds_voter), ([removed].into(), adds_voter));
    }
}

#[tokio::test]
async fn entries_in_an_earlier_file_count_as_writes() {
    let mut etcd = Etcd::start().await;
    for _ in 0..47 {
        etcd.put("large", vec![b'x'; 1_400_000]).await;
    }
    etcd.client.lease_grant(3600, None).await.unwrap();
    let index = etcd.client.status().await.unwrap().raft_index();
    let disk = etcd.kill();
    // Every entry but the last is counted, though the first few were no writes.
    let all = tail(&disk, 0);
    assert_eq!((all.writes, all.last_write), (index - 1, index - 1));
    assert_eq!(tail(&disk, index).writes, 0);
}

/// A log made by hand, for what a real etcd does only by chance.
struct Made {
    bytes: Vec<u8>,
    checksum: u32,
}

const PUT: &[u8] = &[0x22, 0];
const NOTHING: &[u8] = &[];

/// Protobuf: numbers in the first fields, and then bytes in the next.
fn message(numbers: &[u64], data: &[u8]) -> Vec<u8> {
    let mut message = Vec::new();
    for (tag, number) in (1..).zip(numbers) {
        message.push(tag << 3);
        encode_varint(*number, &mut message);
    }
    if !data.is_empty() {
        bytes::encode(numbers.len() as u32 + 1, &data.to_vec(), &mut message);
    }
    message
}

impl Made {
    fn after(checksum: u32) -> Self {
        Self { bytes: Vec::new(), checksum }.record(4, &[]).record(1, &message(&[7, 9], &[]))
    }

    fn record(mut self, kind: u64, data: &[u8]) -> Self {
        let bit = |sum: u32, _| (sum >> 1) ^ ((sum & 1) * 0x82f6_3b78);
        let byte = |sum, byte: &u8| (0..8).fold(sum ^ u32::from(*byte), bit);
        self.checksum = !data.iter().fold(!self.checksum, byte);
        let record = message(&[kind, self.checksum.into()], data);
        self.bytes.extend((record.len() as u64).to_le_bytes().into_iter().chain(record));
        self.bytes.resize(self.bytes.len().next_multiple_of(8), 0);
        self
    }

    fn entry(self, index: u64, request: &[u8]) -> Self {
        self.record(2, &message(&[0, 1, index], request))
    }

    fn commit(self, index: u64) -> Self {
        self.record(3, &message(&[1, 0, index], &[]))
    }
}

fn pending(bytes: &[u8], applied: u64) -> Option<(u64, u64)> {
    let mut log = Log::default();
    log.write_all(bytes).unwrap();
    log.finish(applied).map(|tail| (tail.writes, tail.last_write))
}

#[test]
fn an_entry_replaces_the_one_with_its_index_and_all_later_ones() {
    let log = Made::after(0).entry(1, PUT).commit(1).entry(2, PUT).entry(3, NOTHING).entry(4, PUT);
    assert_eq!(pending(&log.bytes, 1), Some((2, 4)));
    let log = log.entry(2, NOTHING);
    assert_eq!(pending(&log.bytes, 1), Some((0, 0)));
    assert_eq!(pending(&log.entry(3, PUT).bytes, 1), Some((1, 3)));
}

#[test]
fn a_file_that_was_just_begun_cannot_rule_a_write_out() {
    assert_eq!(pending(&Made::after(1234).commit(50).bytes, 50), Some((1, 51)));
    assert_eq!(pending(&Made::after(0).bytes, 0), Some((0, 0)));
}

#[test]
fn a_torn_last_record_ends_the_log_and_damage_before_it_is_refused() {
    let large = message(&[1, 0, 0], &[b'x'; 2000]);
    let start = Made::after(0).entry(1, PUT).commit(1).entry(2, PUT);
    let whole = start.bytes.len();
    let mut bytes = start.entry(3, &large).bytes;
    for length in whole..bytes.len() {
        assert_eq!(pending(&bytes[..length], 1), Some((1, 2)), "{length}");
    }
    bytes[1024..1536].fill(0);
    bytes.resize(8192, 0);
    assert_eq!(pending(&bytes, 1), Some((1, 2)));
    assert_eq!(pending(&[0; 4096], 0), None);

    let mut refused = 0;
    // A wrong length can reach into the zeros, and etcd too takes that for a torn last record.
    let next = |start: &usize| Some(start + 8 + usize::from(bytes[*start]).next_multiple_of(8));
    let lengths = Vec::from_iter(std::iter::successors(Some(0), next).take_while(|at| *at < whole));
    for bit in (16 * 8..whole * 8).filter(|bit| !lengths.contains(&(bit / 64 * 8))) {
        let mut damaged = bytes.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        // Some bits are padding. No other damage may hide the pending write.
        let result = pending(&damaged, 1);
        assert!(result.is_none_or(|(writes, _)| writes > 0), "bit {bit}: {result:?}");
        refused += usize::from(result.is_none());
    }
    assert!(refused > whole * 2, "{refused}");
}
