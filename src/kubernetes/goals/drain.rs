//! Taking a node's pods elsewhere before it reboots, and letting pods in again afterwards.

use std::collections::BTreeSet;

use super::{Goal, Situation, act, in_batches, wait};
use crate::kubernetes::facts::{Cordon, Keeper, KubeNode, Pod};
use crate::kubernetes::steps::{Change, KubernetesObstacle, Query, Scope};

impl<'a> Situation<'a> {
    /// `None` if there is nothing to be done about the Node.
    fn node(&self, name: &str) -> Goal<Option<&'a KubeNode>> {
        if self.is_down() {
            return Ok(None);
        }
        Ok(self.read(Query::Node(name.into()), self.readings.node.as_ref())?.as_ref())
    }

    /// A pod without a controller stays, since evicted it would be lost.
    pub fn drained(&self, name: &str) -> Goal {
        let Some(node) = self.node(name)? else { return Ok(()) };
        if node.cordon.is_none() {
            return act(Change::Cordon { node: node.item.clone() });
        }
        let pods = self.pods(Scope::Node(name.into()))?.iter();
        let (going, staying): (Vec<_>, Vec<_>) = pods
            .filter(|pod| matches!(pod.keeper, Keeper::Controller { .. }) && pod.ended.is_none())
            .partition(|pod| pod.is_deleting);
        self.evicted_pods(staying)?;
        // Only the kubelet can end a pod, and it may have lost its way to the API server.
        match going.first() {
            Some(pod) if node.is_ready => {
                wait(KubernetesObstacle::Deleting { object: pod.item.clone() })
            }
            _ => Ok(()),
        }
    }

    /// Holds only for no pods. Each is really evicted once, since a webhook may take that as its cue
    /// to migrate it; after that the server is asked without effect until it would agree.
    pub(super) fn evicted_pods(&self, pods: Vec<&Pod>) -> Goal {
        let evictions = self.memory.sent().filter_map(|change| {
            if let Change::Evict { pods } = change { Some(pods) } else { None }
        });
        let tried: BTreeSet<_> = evictions.flatten().collect();
        let untried = pods.iter().map(|pod| &pod.item).filter(|pod| !tried.contains(pod));
        in_batches(untried, |pods| Change::Evict { pods })?;
        let (mut free, mut held) = (Vec::new(), None);
        for Pod { item, .. } in pods {
            match self.read(Query::Refusal(item.clone()), self.readings.refusals.get(item))? {
                None => free.push(item),
                Some(refusal) => {
                    held = held.or(Some(KubernetesObstacle::Budget {
                        pod: item.clone(),
                        refusal: refusal.clone(),
                    }))
                }
            }
        }
        in_batches(free, |pods| Change::Evict { pods })?;
        held.map_or(Ok(()), wait)
    }

    pub fn uncordoned(&self, name: &str) -> Goal {
        match self.node(name)?.filter(|node| node.cordon == Some(Cordon::Ours)) {
            Some(node) if node.is_ready => act(Change::Uncordon { node: node.item.clone() }),
            // Its kubelet may be waiting for an endpoint that a later step brings up.
            Some(_) if self.is_overdue() => Ok(()),
            Some(node) => wait(KubernetesObstacle::NotReady { node: node.item.clone() }),
            None => Ok(()),
        }
    }
}
