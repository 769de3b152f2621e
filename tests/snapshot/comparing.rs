//! What a comparison calls a loss, and what it does not.

use reip::state::snapshot::{Comparison, compare};

use crate::etcd::{Etcd, open};

/// Unchanged, changed, deleted, compacted away, and the lost keys.
fn verdict(before: &[u8], after: &[u8]) -> ([u64; 4], Vec<String>) {
    let Comparison { unchanged, changed, deleted, compacted_away, lost, mut lost_examples, .. } =
        compare(&open(before), &open(after)).unwrap();
    assert_eq!(lost, lost_examples.len() as u64);
    lost_examples.sort();
    ([unchanged, changed, deleted, compacted_away], lost_examples)
}

async fn with_keys(keys: &[&str]) -> Etcd {
    let mut etcd = Etcd::start().await;
    for key in keys {
        etcd.put(key, "first").await;
    }
    etcd
}

#[tokio::test]
async fn later_writes_and_compactions_are_no_loss() {
    let mut etcd = with_keys(&["same", "same", "changed", "deleted", "reborn", "gone"]).await;
    let revision = etcd.delete("gone").await;
    let before = etcd.snapshot().await;
    assert_eq!(verdict(&before, &before), ([4, 0, 0, 0], vec![]));

    etcd.put("changed", "second").await;
    etcd.delete("deleted").await;
    etcd.delete("reborn").await;
    let between = etcd.put("new", "first").await;
    etcd.put("reborn", "second").await;
    assert_eq!(verdict(&before, &etcd.snapshot().await), ([1, 2, 1, 0], vec![]));
    etcd.compact(revision).await;
    assert_eq!(verdict(&before, &etcd.snapshot().await), ([1, 2, 1, 0], vec![]));
    etcd.compact(between).await;
    etcd.client.defragment().await.unwrap();
    assert_eq!(verdict(&before, &etcd.snapshot().await), ([1, 2, 0, 1], vec![]));
}

#[tokio::test]
async fn going_back_to_an_older_snapshot_is_a_loss_even_once_revisions_catch_up() {
    let mut etcd = with_keys(&["same", "changed", "deleted"]).await;
    let older = etcd.snapshot().await;
    etcd.put("changed", "second").await;
    etcd.delete("deleted").await;
    let revision = etcd.put("added", "first").await;
    let before = etcd.snapshot().await;
    let lost = ["added", "changed", "deleted"].map(String::from);
    assert_eq!(verdict(&before, &older), ([1, 0, 0, 0], lost.to_vec()));

    // Compaction of the earlier database must not hide the key that came back.
    etcd.compact(revision).await;
    assert_eq!(verdict(&etcd.snapshot().await, &older).1, lost);

    let mut restored = Etcd::restore(&older).await;
    assert_eq!(verdict(&older, &restored.snapshot().await), ([3, 0, 0, 0], vec![]));
    let mut latest = 0;
    for _ in 0..5 {
        latest = restored.put("other", "value").await;
    }
    assert_eq!(
        verdict(&before, &restored.snapshot().await).1,
        [&lost[..], &["other".into()]].concat()
    );
    restored.compact(latest).await;
    let still_seen = ["changed", "deleted", "other"].map(String::from).to_vec();
    assert_eq!(verdict(&before, &restored.snapshot().await), ([1, 0, 0, 1], still_seen));
}

#[tokio::test]
async fn another_value_at_the_same_revision_is_a_loss() {
    let before = with_keys(&["a", "b"]).await.snapshot().await;
    let mut other = with_keys(&["a"]).await;
    other.put("b", "forged").await;
    other.put("b", "later").await;
    assert_eq!(verdict(&before, &other.snapshot().await), ([1, 0, 0, 0], vec!["b".into()]));
}

#[tokio::test]
async fn any_two_moments_of_one_cluster_show_no_loss() {
    let mut etcd = Etcd::start().await;
    let mut random = fastrand::Rng::with_seed(3);
    let (mut snapshots, mut compacted, mut revision) = (Vec::new(), 0, 1);
    for _ in 0..25 {
        for _ in 0..random.usize(1..12) {
            let key = format!("key{}", random.u8(..15));
            revision = match random.u8(..3) {
                0 => etcd.delete(&key).await,
                _ => etcd.put(&key, vec![random.u8(..); random.usize(..3000)]).await,
            };
        }
        if random.bool() && revision > compacted {
            compacted = random.i64(compacted + 1..=revision);
            etcd.compact(compacted).await;
        }
        snapshots.push(open(&etcd.snapshot().await));
    }
    for (position, before) in snapshots.iter().enumerate() {
        for after in &snapshots[position..] {
            let result = compare(before, after).unwrap();
            let counted =
                result.unchanged + result.changed + result.deleted + result.compacted_away;
            assert_eq!((result.lost, counted), (0, before.key_count()), "{result:?}");
            assert!(result.is_unbroken || after.compacted() > before.revision());
            let backwards = compare(after, before).unwrap();
            assert_eq!(backwards.lost > 0, before.revision() < after.revision(), "{backwards:?}");
        }
    }
}
