//! The findings that the commands add from the nodes' data. A loss blocks until it is chosen.

use reip::model::{Loss, MemberId};
use reip::talos_move::plan::Finding;

use super::words;

fn losses() -> [Loss; 5] {
    let (node, member) = (|| "cp2".into(), MemberId(2));
    let writes = |serves| Loss::Writes {
        node: node(),
        member: Some(member),
        keys: 120,
        revision: 121,
        serves,
    };
    [
        writes(false),
        writes(true),
        Loss::Logged { node: node(), member: Some(member), writes: 1, last: 30 },
        Loss::Unread { node: node(), member: Some(member), committed: None, serves: false },
        Loss::Unseen { node: node(), member, peers: Default::default() },
    ]
}

fn findings(is_chosen: bool) -> Vec<Finding> {
    let snapshot =
        Finding::SnapshotHasMore { file: "etcd.snapshot".into(), node: "cp1".into(), is_chosen };
    let drops = losses().map(|loss| Finding::Drops { loss, is_chosen });
    drops.into_iter().chain([snapshot]).collect()
}

#[test]
fn a_loss_blocks_until_it_is_chosen_and_then_warns() {
    use reip::model::Severity::{Blocker, Warning};
    for (is_chosen, severity) in [(false, Blocker), (true, Warning)] {
        for finding in findings(is_chosen) {
            assert_eq!(finding.severity(), severity, "{finding}");
            assert!(serde_json::to_value(&finding).unwrap()["node"].is_string(), "{finding}");
        }
    }
}

#[test]
fn the_words_of_every_loss() {
    let restore = |taken: Option<&str>| Finding::Loses {
        taken: taken.map(|taken| taken.parse().unwrap()),
        minutes_old: taken.map(|_| 60),
        keys: 100,
        revision: 101,
        newest: Some(121),
    };
    let unsaved =
        |is_vital| Finding::Unsaved { node: "cp2".into(), error: "no space".into(), is_vital };
    let others =
        [restore(None), restore(Some("2025-03-04T05:06:07Z")), unsaved(true), unsaved(false)];
    let all = findings(false).into_iter().chain(findings(true).into_iter().take(1)).chain(others);
    crate::reports::snapshot("losses", &String::from_iter(all.map(|finding| words(&finding))));
}
