//! A restore from the copy with a raised revision gives a whole and working cluster.

use etcd_client::{GetOptions, KeyValue, PutOptions, WatchOptions};
use reip::state::snapshot::compare;

use crate::etcd::{Etcd, bumped, open};

const BUMP: i64 = 1_000_000_000;

async fn everything(etcd: &mut Etcd) -> (i64, Vec<impl PartialEq + use<>>) {
    let range = etcd.client.get("", Some(GetOptions::new().with_all_keys())).await.unwrap();
    let fields = |key: &KeyValue| {
        let numbers = [key.create_revision(), key.mod_revision(), key.version(), key.lease()];
        (key.key().to_vec(), key.value().to_vec(), numbers)
    };
    (range.header().unwrap().revision(), range.kvs().iter().map(fields).collect())
}

#[tokio::test]
async fn the_restored_cluster_has_every_key_refuses_old_watches_and_works() {
    let mut etcd = Etcd::start().await;
    for number in 0..150 {
        etcd.put(&format!("/key/{}", number % 120), vec![b'x'; number * 100]).await;
    }
    etcd.delete("/key/7").await;
    etcd.compact(140).await;
    let lease = etcd.client.lease_grant(3600, None).await.unwrap().id();
    etcd.client.put("/leased", "x", Some(PutOptions::new().with_lease(lease))).await.unwrap();
    let (revision, keys) = everything(&mut etcd).await;
    let bytes = etcd.snapshot().await;
    let (original, copy) = (open(&bytes), bumped(&bytes));
    assert!(open(&copy).is_hashed());

    let mut restored = Etcd::restore(&copy).await;
    assert!(everything(&mut restored).await == (revision + BUMP, keys));
    // A client may have seen revisions that the snapshot lacks.
    for seen in [revision, revision + 500] {
        let from = WatchOptions::new().with_all_keys().with_start_revision(seen);
        let mut watch = restored.client.watch("", Some(from)).await.unwrap();
        loop {
            let answer = watch.message().await.unwrap().unwrap();
            assert!(answer.events().is_empty());
            if answer.canceled() {
                assert_eq!(answer.compact_revision(), revision + BUMP);
                break;
            }
        }
    }

    let mut second = restored.grow().await;
    let latest = second.put("/key/1", "later").await;
    assert_eq!(latest, revision + BUMP + 1);
    assert!(everything(&mut restored).await == everything(&mut second).await);
    assert!(open(&second.snapshot().await).holds(&original).unwrap());
    restored.compact(latest).await;
    for member in [&mut restored, &mut second] {
        member.client.defragment().await.unwrap();
        let result = compare(&original, &open(&member.snapshot().await)).unwrap();
        assert_eq!((result.unchanged, result.changed, result.lost), (119, 1, 0));
        assert!(result.is_unbroken);
    }
}

#[tokio::test]
async fn a_raw_copy_and_an_empty_database_can_be_bumped_too() {
    let mut etcd = Etcd::start().await;
    let empty = bumped(&etcd.snapshot().await);
    assert_eq!(Etcd::restore(&empty).await.put("a", "first").await, BUMP + 2);

    etcd.put("a", "first").await;
    etcd.put("b", "first").await;
    etcd.delete("b").await;
    let (revision, keys) = everything(&mut etcd).await;
    etcd.snapshot().await;
    let raw = etcd.kill().database();
    let mut restored = Etcd::restore(&bumped(&bumped(&raw))).await;
    assert!(everything(&mut restored).await == (revision + 2 * BUMP, keys));
    assert!(open(&restored.snapshot().await).holds(&open(&raw)).unwrap());
}
