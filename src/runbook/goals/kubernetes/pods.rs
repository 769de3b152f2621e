//! Recreating pods, which keep what they were told as they started.

use std::collections::{BTreeMap, BTreeSet};

use super::{Goal, Situation, change, in_batches, wait_for};
use crate::cluster::NodeName;
use crate::cluster::kubernetes::{Keeper, Pod};
use crate::runbook::kubernetes::{Change, Hitch, Query, Scope};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pace {
    /// By eviction, and a tenth of each controller's pods at a time.
    Gentle,
    /// All at once, since they do not work as they are.
    Abrupt,
}

impl<'a> Situation<'a> {
    pub(super) fn pods(&self, scope: Scope) -> Goal<&'a [Pod]> {
        let answer = self.readings.pods.get(&scope);
        Ok(self.read(Query::Pods(scope), answer)?)
    }

    pub(super) fn resolvers_renewed(&self, nodes: &BTreeSet<NodeName>) -> Goal {
        let aim = self.aim()?;
        let names: BTreeSet<_> =
            nodes.iter().filter_map(|node| Some(&aim.nodes.get(node)?.name)).collect();
        let is_meant = |pod: &Pod| pod.has_node_resolvers && names.contains(&pod.node);
        self.renewed(Scope::Cluster, Pace::Gentle, is_meant)
    }

    pub(super) fn pods_restarted(&self) -> Goal {
        self.renewed(Scope::Cluster, Pace::Abrupt, |_| true)
    }

    /// A reboot ends the pods. Controllers make new ones, and leave the old lying there.
    pub(super) fn pods_renumbered(&self) -> Goal {
        let ranges = &self.aim()?.pods;
        let is_left = |pod: &Pod| pod.addresses.iter().any(|address| ranges.strands(*address));
        let left = self.pods(Scope::Cluster)?.iter().filter(|pod| is_left(pod) && !pod.is_deleting);
        self.deleted(left.collect())?;
        self.put_back()
    }

    /// None of the pods is left that were there when the step first looked. The times compared are
    /// all the API server's.
    pub(super) fn renewed(
        &self,
        scope: Scope,
        pace: Pace,
        is_meant: impl Fn(&Pod) -> bool,
    ) -> Goal {
        let pods = self.pods(scope)?.iter();
        let pods: Vec<_> = pods
            .filter(|pod| pod.keeper != Keeper::Kubelet && !pod.has_ended && is_meant(pod))
            .collect();
        let census = self.changes().find_map(|change| match change {
            Change::Census { newest } => Some(*newest),
            _ => None,
        });
        let Some(newest) = census else {
            let newest = pods.iter().map(|pod| pod.created).max();
            return newest.map_or(Ok(()), |newest| change(Change::Census { newest }));
        };
        let is_due = |pod: &Pod| pod.created <= newest && !pod.is_deleting;
        match pace {
            Pace::Abrupt => self.deleted(pods.into_iter().filter(|pod| is_due(pod)).collect())?,
            Pace::Gentle => self.replaced_gently(&pods, is_due)?,
        }
        self.put_back()
    }

    /// What others depend on goes first. A pod that nobody would bring back is recreated.
    fn deleted(&self, mut pods: Vec<&Pod>) -> Goal {
        let is_system = |pod: &Pod| pod.item.namespace.as_deref() == Some("kube-system");
        pods.sort_by_key(|pod| (pod.addon().is_none(), !is_system(pod)));
        let (bare, kept): (Vec<_>, Vec<_>) =
            pods.into_iter().partition(|pod| pod.keeper == Keeper::Nobody);
        in_batches(kept.iter().map(|pod| &pod.item), |objects| Change::Delete { objects })?;
        in_batches(bare.iter().map(|pod| &pod.item), |objects| Change::Recreate { objects })
    }

    fn replaced_gently(&self, pods: &[&Pod], is_due: impl Fn(&Pod) -> bool) -> Goal {
        let mut families: BTreeMap<_, Vec<&Pod>> = BTreeMap::new();
        for pod in pods {
            families.entry(&pod.keeper).or_default().push(pod);
        }
        let bare = families.remove(&Keeper::Nobody).unwrap_or_default();
        let (mut next, mut awaited) = (Vec::new(), None);
        for family in families.values() {
            let (due, others): (Vec<&Pod>, Vec<&Pod>) = family.iter().partition(|pod| is_due(pod));
            let (working, broken): (Vec<_>, Vec<_>) = due.into_iter().partition(|pod| pod.is_ready);
            let is_missed =
                |pod: &&Pod| pod.is_deleting || !(pod.is_ready || self.memory.handed_over);
            let missed: Vec<_> = others.into_iter().filter(is_missed).collect();
            let room = (family.len() / 10).max(1).saturating_sub(missed.len());
            awaited = awaited.or(missed.last().copied().filter(|_| !working.is_empty()));
            next.extend(broken.into_iter().chain(working.into_iter().take(room)));
        }
        self.evicted_pods(next)?;
        match awaited {
            Some(pod) if pod.is_deleting => wait_for(Hitch::Deleting { object: pod.item.clone() }),
            Some(pod) => wait_for(Hitch::Replacement { pod: pod.item.clone() }),
            None => self.deleted(bare.into_iter().filter(|pod| is_due(pod)).collect()),
        }
    }
}
