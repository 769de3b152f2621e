//! Whole files are read as etcd reads them; damaged ones are refused.

use etcd_client::{GetOptions, MemberAddOptions};
use reip::state::snapshot::{Fault, Snapshot, compare};

use crate::etcd::{Etcd, open, saved};

/// Enough for a tree with branches, overflow pages, overwritten keys and deletions.
async fn populated() -> Etcd {
    let mut etcd = Etcd::start().await;
    for number in 0..150 {
        etcd.put(&format!("/key/{}", number % 120), vec![b'x'; number * 3]).await;
    }
    etcd.put("/large", vec![b'y'; 30_000]).await;
    etcd.delete("/key/7").await;
    etcd
}

fn fault(bytes: &[u8]) -> Fault {
    Snapshot::open(saved(bytes).path()).unwrap_err().fault
}

async fn assert_agrees(etcd: &mut Etcd) -> Snapshot {
    let all = GetOptions::new().with_all_keys().with_count_only();
    let range = etcd.client.get("", Some(all)).await.unwrap();
    let snapshot = open(&etcd.snapshot().await);
    assert!(snapshot.is_hashed());
    assert_eq!(snapshot.revision(), range.header().unwrap().revision());
    assert_eq!(snapshot.key_count(), range.count() as u64);
    snapshot
}

#[tokio::test]
async fn agrees_with_etcd_through_compaction_and_defragmentation() {
    assert_eq!(assert_agrees(&mut Etcd::start().await).await.key_count(), 0);
    let mut etcd = populated().await;
    etcd.put("/huge", vec![b'z'; 1_200_000]).await;
    let first = assert_agrees(&mut etcd).await;
    assert_eq!((first.key_count(), first.compacted()), (121, 0));
    assert_eq!(first.consistent_index(), etcd.client.status().await.unwrap().raft_applied_index());

    let revision = etcd.delete("/huge").await;
    etcd.compact(revision).await;
    assert_eq!(assert_agrees(&mut etcd).await.compacted(), revision);
    etcd.client.defragment().await.unwrap();
    let last = assert_agrees(&mut etcd).await;

    let raw = open(&etcd.kill().database());
    assert!(!raw.is_hashed());
    assert_eq!((raw.revision(), raw.key_count()), (last.revision(), 120));
}

#[tokio::test]
async fn lists_members() {
    let mut etcd = Etcd::start().await;
    let learner = MemberAddOptions::new().with_is_learner();
    let silent_peer = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", silent_peer.local_addr().unwrap());
    let added = etcd.client.member_add([url.as_str()], Some(learner)).await.unwrap();
    let snapshot = open(&etcd.snapshot().await);
    let mut members = snapshot.members().to_vec();
    members.sort_by_key(|member| member.is_learner);
    let [voter, learner] = &members[..] else { panic!("{members:?}") };
    assert_eq!((voter.name.as_str(), voter.peer_urls[0].as_str()), ("cp1", &*etcd.peer_url));
    assert_eq!((learner.id, learner.is_learner), (added.member().unwrap().id(), true));
}

#[tokio::test]
async fn a_damaged_snapshot_is_refused() {
    let whole = populated().await.snapshot().await;
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..100 {
        let mut bytes = whole.clone();
        bytes[random.usize(..whole.len())] ^= 1 << random.u8(..8);
        assert!(matches!(fault(&bytes), Fault::Checksum));
    }
    let body = whole.len() - 32;
    for length in (512..body).step_by(512).chain([body - 480, body + 1, body + 31]) {
        assert!(matches!(fault(&whole[..length]), Fault::Truncated), "{length}");
    }
    assert!(!open(&whole[..body]).is_hashed());
    assert!(matches!(fault(b""), Fault::NotADatabase));
    assert!(matches!(fault(&[7; 8192]), Fault::NotADatabase));
}

#[tokio::test]
async fn damage_to_a_raw_copy_is_refused_harmless_or_seen_as_loss() {
    let hashed = populated().await.snapshot().await;
    let (original, whole) = (open(&hashed), &hashed[..hashed.len() - 32]);
    let mut random = fastrand::Rng::with_seed(2);
    let (mut refused, mut lossy) = (0, 0);
    for _ in 0..1500 {
        let mut bytes = whole.to_vec();
        let [page, other] = [(); 2].map(|()| random.usize(..whole.len() / 4096) * 4096);
        match random.u8(..5) {
            0 => bytes[page + random.usize(..4096)] ^= 1 << random.u8(..8),
            1 => bytes[page + random.usize(..96)] ^= 1 << random.u8(..8),
            2 => bytes[page + random.usize(..24) * 4..][..4].fill(0xff),
            3 => bytes[page + random.usize(..12) * 8] = (other / 4096) as u8,
            // A torn copy: the right page number over the contents of another.
            _ => bytes.copy_within(other + 8..other + 4096, page + 8),
        }
        let Ok(damaged) = Snapshot::open(saved(&bytes).path()) else {
            refused += 1;
            continue;
        };
        let result = compare(&original, &damaged).unwrap();
        assert!(result.lost > 0 || result.unchanged == original.key_count(), "{result:?}");
        lossy += u32::from(result.lost > 0);
    }
    assert!(refused > 100 && lossy > 10, "{refused} refused, {lossy} lossy");
}

#[tokio::test]
async fn either_meta_page_is_enough() {
    let hashed = populated().await.snapshot().await;
    let page_size = u32::from_le_bytes(hashed[24..28].try_into().unwrap()) as usize;
    for page in [0, page_size] {
        let mut bytes = hashed[..hashed.len() - 32].to_vec();
        bytes[page..page + page_size].fill(0);
        assert_eq!(open(&bytes).key_count(), 120);
    }
}
