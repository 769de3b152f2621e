//! Eight kinds of node, from a fragment that a person wrote to a config that Talos accepts.

use reip::config::{diff, rewrite};

use crate::support::*;

/// The snapshots hold no secrets: those of a full config are hidden in its diff.
#[test]
fn every_shape_rewrites_to_its_snapshot_and_is_valid() {
    let mapping = mapping(MOVE);
    for shape @ Shape { name, fragment, .. } in &*SHAPES {
        let full = shape.full();
        let moved = rewrite(full, &mapping).unwrap();
        assert_valid(&moved.config, name);
        let changes = moved.changes.iter().map(|change| {
            let assumed = if change.assumed { ", assumed" } else { "" };
            format!(
                "{}: {} -> {} ({}{assumed})\n",
                change.place, change.old, change.new, change.role
            )
        });
        let snapshot = format!(
            "== fragment\n{}\n== changes\n{}\n== diff\n{}",
            rewrite(fragment, &mapping).unwrap().config.text(),
            changes.collect::<String>(),
            diff(full, &moved.config).plain()
        );
        insta::with_settings!({ omit_expression => true, prepend_module_to_snapshot => false }, {
            insta::assert_snapshot!(*name, snapshot);
        });
    }
}
