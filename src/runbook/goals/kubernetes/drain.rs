//! Taking a node's pods elsewhere before it reboots, and letting pods in again afterwards.

use std::collections::BTreeSet;

use super::{Goal, Situation, change, in_batches, wait_for};
use crate::cluster::NodeName;
use crate::cluster::kubernetes::{Cordon, Keeper, KubeNode, Pod};
use crate::job::Cause;
use crate::runbook::kubernetes::{Change, Hitch, Query, Scope};
use crate::runbook::{Action, Edition};

impl<'a> Situation<'a> {
    /// Runs a goal that reboots the node, with the node drained if the runbook says so.
    pub(in crate::runbook::goals) fn drained_for(
        &self,
        node: &NodeName,
        config: Edition,
        reboot: impl Fn() -> Goal,
    ) -> Goal {
        let aim = self.book.kubernetes.as_ref().filter(|aim| aim.drains);
        let registration = aim.and_then(|aim| aim.nodes.get(node)).filter(|own| own.was_ready);
        let Some(name) = registration.map(|own| &own.name) else { return reboot() };
        let is_past_draining = self
            .memory
            .recent
            .iter()
            .any(|attempt| !matches!(attempt.action, Action::Kubernetes(_)));
        if !is_past_draining && !self.has_booted(node, config)? {
            self.drained(name)?;
        }
        reboot()?;
        self.uncordoned(name)
    }

    /// `None` if there is nothing to be done about the Node.
    fn node(&self, name: &str) -> Goal<Option<&'a KubeNode>> {
        if self.is_down() {
            return Ok(None);
        }
        Ok(self.read(Query::Node(name.into()), self.readings.node.as_ref())?.as_ref())
    }

    /// A pod without a controller stays, since evicted it would be lost.
    fn drained(&self, name: &str) -> Goal {
        let Some(node) = self.node(name)? else { return Ok(()) };
        if node.cordon.is_none() {
            return change(Change::Cordon { node: node.item.clone() });
        }
        let pods = self.pods(Scope::Node(name.into()))?.iter();
        let (going, staying): (Vec<_>, Vec<_>) = pods
            .filter(|pod| matches!(pod.keeper, Keeper::Controller { .. }) && pod.ended.is_none())
            .partition(|pod| pod.is_deleting);
        self.evicted_pods(staying)?;
        // Only the kubelet can end a pod, and it may have lost its way to the API server.
        match going.first() {
            Some(pod) if node.is_ready => wait_for(Hitch::Deleting { object: pod.item.clone() }),
            _ => Ok(()),
        }
    }

    /// Holds only for no pods. Each is really evicted once, since a webhook may take that as its cue
    /// to migrate it; after that the server is asked without effect until it would agree.
    pub(super) fn evicted_pods(&self, pods: Vec<&Pod>) -> Goal {
        let evictions = self.changes().filter_map(|change| match change {
            Change::Evict { pods } => Some(pods),
            _ => None,
        });
        let tried: BTreeSet<_> = evictions.flatten().collect();
        let untried = pods.iter().map(|pod| &pod.item).filter(|pod| !tried.contains(pod));
        in_batches(untried, |pods| Change::Evict { pods })?;
        let (mut free, mut held) = (Vec::new(), None);
        for Pod { item, .. } in pods {
            match self.read(Query::Refusal(item.clone()), self.readings.refusals.get(item))? {
                None => free.push(item),
                Some(refusal) => {
                    held =
                        held.or(Some(Hitch::Budget { pod: item.clone(), refusal: refusal.clone() }))
                }
            }
        }
        in_batches(free, |pods| Change::Evict { pods })?;
        held.map_or(Ok(()), wait_for)
    }

    fn uncordoned(&self, name: &str) -> Goal {
        match self.node(name)?.filter(|node| node.cordon == Some(Cordon::Ours)) {
            Some(node) if node.is_ready => change(Change::Uncordon { node: node.item.clone() }),
            // Its kubelet may be waiting for an endpoint that a later step brings up.
            Some(_) if self.is_overdue(Cause::Component) => Ok(()),
            Some(node) => wait_for(Hitch::NotReady { node: node.item.clone() }),
            None => Ok(()),
        }
    }
}
