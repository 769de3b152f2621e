//! What one look at all nodes says about etcd as a whole.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{MemberId, NodeName, View};

/// The nodes that serve with quorum, by the members that they list. There should be one entry.
pub fn clusters(view: &View) -> Vec<(BTreeSet<MemberId>, Vec<&NodeName>)> {
    let mut lists = BTreeMap::<_, Vec<_>>::new();
    for (node, seen) in view {
        if let Some(members) = seen.live().and_then(|live| live.etcd.members.as_ref()) {
            lists
                .entry(BTreeSet::from_iter(members.iter().map(|own| own.id)))
                .or_default()
                .push(node);
        }
    }
    // A member may have come or gone between two looks. Two clusters never list each other's nodes.
    let id = |node: &NodeName| Some(view.get(node)?.live()?.etcd.status?.member);
    let lists_all = |ids: &BTreeSet<MemberId>, nodes: &[&NodeName]| {
        nodes.iter().all(|node| id(node).is_some_and(|id| ids.contains(&id)))
    };
    let mut clusters = Vec::<(BTreeSet<_>, Vec<_>)>::new();
    for (ids, nodes) in lists {
        match clusters
            .iter_mut()
            .find(|(known, with)| lists_all(known, &nodes) && lists_all(&ids, with))
        {
            Some((_, with)) => with.extend(nodes),
            None => clusters.push((ids, nodes)),
        }
    }
    clusters
}
