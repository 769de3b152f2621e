//! When one database is proved to hold another. Most tests hide a loss behind a compaction.

use reip::state::snapshot::{Snapshot, compare};

use crate::etcd::{Etcd, bumped, open};

/// Like a Kubernetes Lease, `busy` is written all the time, and usually last.
async fn running() -> Etcd {
    let mut etcd = Etcd::start().await;
    etcd.put("shared", "first").await;
    etcd.put("busy", "first").await;
    etcd
}

async fn write_what_will_be_lost(etcd: &mut Etcd) -> Snapshot {
    etcd.put("precious", "first").await;
    etcd.put("busy", "second").await;
    open(&etcd.snapshot().await)
}

/// The raft index grows faster than the revision here, as it does under Kubernetes.
async fn go_on_and_compact(etcd: &mut Etcd) -> Snapshot {
    let mut revision = 0;
    for _ in 0..10 {
        etcd.client.lease_grant(3600, None).await.unwrap();
        revision = etcd.put("busy", "later").await;
    }
    etcd.compact(revision).await;
    open(&etcd.snapshot().await)
}

#[track_caller]
fn assert_unproved(before: &Snapshot, after: &Snapshot) {
    let result = compare(before, after).unwrap();
    assert_eq!((result.lost, result.is_unbroken), (0, false), "{result:?}");
    assert!(!after.holds(before).unwrap());
}

#[track_caller]
fn assert_index_would_mislead(before: &Snapshot, after: &Snapshot) {
    let entries = after.consistent_index() - before.consistent_index();
    assert!(entries as i64 >= after.revision() - before.revision());
}

#[tokio::test]
async fn a_later_database_holds_an_earlier_one_while_it_has_its_last_write() {
    let mut etcd = Etcd::start().await;
    let unwritten = open(&etcd.snapshot().await);
    etcd.put("busy", "first").await;
    etcd.put("quiet", "first").await;
    let before = open(&etcd.snapshot().await);
    etcd.put("busy", "second").await;
    for after in [open(&etcd.snapshot().await), go_on_and_compact(&mut etcd).await] {
        assert!(after.holds(&before).unwrap() && !before.holds(&after).unwrap());
        assert!(after.holds(&unwritten).unwrap() && !unwritten.holds(&after).unwrap());
        assert!(after.holds(&after).unwrap());
    }
}

#[tokio::test]
async fn members_in_common_prove_it_once_the_last_write_is_gone() {
    let mut etcd = running().await;
    let mut second = etcd.grow().await;
    let of_two = write_what_will_be_lost(&mut etcd).await;
    assert!(go_on_and_compact(&mut second).await.holds(&of_two).unwrap());

    etcd.client.member_remove(second.ids().await.0).await.unwrap();
    let alone = write_what_will_be_lost(&mut etcd).await;
    let later = go_on_and_compact(&mut etcd).await;
    assert!(later.holds(&alone).unwrap());
    // This cannot be told from a cluster that was forced.
    assert_unproved(&of_two, &later);
}

#[tokio::test]
async fn a_restore_from_an_older_snapshot_does_not_hold_the_newer_data() {
    let mut etcd = running().await;
    let older = etcd.snapshot().await;
    let before = write_what_will_be_lost(&mut etcd).await;
    assert!(!open(&bumped(&older)).holds(&before).unwrap());
    for snapshot in [bumped(&older), older] {
        etcd = etcd.kill().start_again(Some(&snapshot)).await;
        assert!(!open(&etcd.snapshot().await).holds(&before).unwrap());
        assert_unproved(&before, &go_on_and_compact(&mut etcd).await);
    }
}

#[tokio::test]
async fn a_second_restore_of_one_snapshot_does_not_hold_what_followed_the_first() {
    let snapshot = bumped(&running().await.snapshot().await);
    let mut etcd = Etcd::restore(&snapshot).await;
    let before = write_what_will_be_lost(&mut etcd).await;
    let after = go_on_and_compact(&mut etcd.kill().start_again(Some(&snapshot)).await).await;
    assert_index_would_mislead(&before, &after);
    assert_unproved(&before, &after);
}

#[tokio::test]
async fn a_forced_member_does_not_hold_what_the_other_side_wrote() {
    let mut etcd = running().await;
    let second = etcd.grow().await;
    let [first, second] = [etcd.kill(), second.kill()];
    let before = write_what_will_be_lost(&mut first.force_new_cluster().await).await;
    let after = go_on_and_compact(&mut second.force_new_cluster().await).await;
    assert_index_would_mislead(&before, &after);
    assert_unproved(&before, &after);
}

#[tokio::test]
async fn a_second_bootstrap_at_one_address_does_not_hold_the_first() {
    let mut etcd = running().await;
    let (ids, before) = (etcd.ids().await, write_what_will_be_lost(&mut etcd).await);
    let mut etcd = etcd.kill().start_again(None).await;
    assert_eq!(etcd.ids().await, ids);
    etcd.put("shared", "first").await;
    let after = go_on_and_compact(&mut etcd).await;
    assert_index_would_mislead(&before, &after);
    assert_unproved(&before, &after);
}
