//! The claims about Kubernetes, each judged from the evidence.

use std::collections::BTreeSet;

use super::evidence::Evidence;
use crate::kubernetes::desired::DesiredState;
use crate::kubernetes::desired::{Addresses, MachineAddresses};
use crate::kubernetes::facts::{Announcement, KubeNode, KubeService};
use crate::kubernetes::steps::addon;
use crate::model::check::{Outcome, unless};
use crate::model::{Check, Judgement, NodeName, count, list};

/// More objections than this to one claim say nothing new.
const OBJECTIONS: usize = 5;

pub(super) fn all(
    addresses: &Addresses,
    desired: &DesiredState,
    evidence: &Evidence,
) -> Vec<Check> {
    let case = Case { addresses, desired, evidence };
    let judged = [
        ("every Node is Ready under its old name, at its new address", case.nodes()),
        ("the `kubernetes` Service leads to the control planes", case.endpoints()),
        ("the API servers' certificates have the new names", case.certificates()),
        ("a token from before the run is accepted", case.token()),
        ("kube-proxy and the CNI run with the new addresses", case.addons()),
        ("Nodes, flannel, kube-proxy and the control planes agree on the ranges", case.ranges()),
        ("no pod or Service is left in an old range", case.leftovers()),
    ];
    judged.into_iter().map(|(claim, (outcome, detail))| Check { claim, outcome, detail }).collect()
}

struct Case<'a> {
    addresses: &'a Addresses,
    desired: &'a DesiredState,
    evidence: &'a Evidence,
}

impl<'a> Case<'a> {
    /// The machines whose Nodes were Ready before the run.
    fn registered(
        &self,
    ) -> impl Iterator<Item = (&'a NodeName, &'a MachineAddresses, Option<&'a KubeNode>)> {
        let ready = self.desired.nodes.iter().filter(|(_, registration)| registration.was_ready);
        ready.filter_map(|(name, registration)| {
            let node = self.evidence.nodes.iter().find(|node| node.item.name == registration.name);
            Some((name, self.addresses.machines.get(name)?, node))
        })
    }

    fn nodes(&self) -> Judgement {
        let objections = self.registered().filter_map(|(name, machine, node)| {
            let is_own = |address| machine.after.iter().any(|net| net.addr() == address);
            match node {
                None => Some(format!("{name} has no Node")),
                Some(node)
                    if !node.addresses.iter().copied().any(is_own)
                        || !node.addresses.is_disjoint(&machine.retired) =>
                {
                    Some(format!("{name} is registered at {}", list(&node.addresses)))
                }
                Some(node) => (!node.is_ready).then(|| format!("{name} is not Ready")),
            }
        });
        unless(objections.take(OBJECTIONS), count(self.registered().count(), "Node"))
    }

    /// An API server may be told to advertise another address than its node's, such as a VIP.
    fn endpoints(&self) -> Judgement {
        let listed = &self.evidence.endpoints;
        let held: BTreeSet<_> = self
            .addresses
            .control_planes()
            .flat_map(|(_, machine)| &machine.after)
            .map(|net| net.addr())
            .collect();
        let retired: BTreeSet<_> =
            self.addresses.control_planes().flat_map(|(_, machine)| &machine.retired).collect();
        let old = listed.iter().filter(|address| {
            !held.contains(address)
                && (retired.contains(address) || self.addresses.moved.contains_key(address))
        });
        let absent = self.registered().filter(|(_, machine, _)| {
            machine.is_control_plane
                && listed.is_subset(&held)
                && machine.after.iter().all(|net| !listed.contains(&net.addr()))
        });
        let objections = (old.map(|address| format!("it still lists {address}")))
            .chain(absent.map(|(name, ..)| format!("it does not list {name}")));
        unless(objections, list(listed))
    }

    fn certificates(&self) -> Judgement {
        let servers = &self.evidence.servers;
        if servers.is_empty() {
            return (
                Outcome::Unproven,
                format!("needs port {} on the control planes", self.desired.port),
            );
        }
        let lacking = servers.iter().filter(|(_, server)| !server.missing_names.is_empty());
        let lacking = lacking.map(|(node, server)| {
            format!("{node} does not answer as {}", list(&server.missing_names))
        });
        unless(lacking, format!("{}, on {}", self.desired.endpoint.host(), list(servers.keys())))
    }

    fn token(&self) -> Judgement {
        let Some(verdicts) = &self.evidence.token else {
            return (Outcome::Unproven, "none was issued, or it has expired".into());
        };
        let refusing = verdicts.iter().filter(|(_, is_accepted)| !is_accepted);
        unless(
            refusing.map(|(server, _)| format!("{server} rejects it")),
            format!("by {}", list(verdicts.iter().map(|(server, _)| server))),
        )
    }

    fn addons(&self) -> Judgement {
        let Evidence { addons, announcements, pods, .. } = self.evidence;
        let stale =
            addons.iter().filter(|(_, object)| addon::updated(object, self.desired) != *object);
        let stale = stale.map(|(item, _)| format!("{item} has an old address"));
        let nodes: Vec<_> = self
            .registered()
            .filter_map(|(_, machine, node)| Some((machine, &node?.item.name)))
            .collect();
        let announced = announcements.iter().filter_map(|told| {
            let (machine, _) = nodes.iter().find(|(_, name)| **name == told.node.name)?;
            Some((told, machine))
        });
        let shown = |told: &Announcement| {
            format!("{} is announced at {}", told.node, list(&told.addresses))
        };
        let misled = announced
            .clone()
            .filter(|(told, machine)| !told.addresses.is_disjoint(&machine.retired))
            .map(|(told, _)| shown(told));
        // A node that moved before this run has no address to retire.
        let unknown = announced.clone().find(|(told, machine)| !told.is_true_of(&machine.after));
        let agents = pods
            .iter()
            .filter(|pod| pod.addon().is_some() && !pod.is_deleting && pod.ended.is_none());
        let agents: Vec<_> =
            agents.filter(|pod| nodes.iter().any(|(_, name)| **name == pod.node)).collect();
        let down = agents
            .iter()
            .filter(|pod| !pod.is_ready)
            .map(|pod| format!("{} is not ready", pod.item));
        let objections = stale.chain(misled).chain(down).take(OBJECTIONS);
        match (unless(objections, count(agents.len(), "pod")), unknown) {
            ((Outcome::Passed, _), Some((told, _))) => {
                (Outcome::Unproven, format!("{}, which the plan does not give it", shown(told)))
            }
            (judgement, _) => judgement,
        }
    }

    /// A disagreement that the run did not cause is told, but not held against it.
    fn ranges(&self) -> Judgement {
        let (desired, Evidence { nodes, components, addons, .. }) = (self.desired, self.evidence);
        let wanted: BTreeSet<_> = desired.pods.wanted.iter().copied().collect();
        let nodes = nodes.iter().filter(|node| desired.must_recreate_node(node));
        let nodes = nodes.map(|node| format!("{} has {}", node.item, list(&node.pod_ranges)));
        let addons = addons.iter().map(|(item, object)| (item, addon::pod_ranges(object)));
        let addons = addons.filter(|(_, ranges)| !ranges.is_subset(&wanted));
        let addons = addons.map(|(item, ranges)| format!("{item} has {}", list(ranges)));
        let flags = components.iter().filter(|component| !desired.is_shared_by(component));
        let flags = flags.map(|component| format!("{} has other ranges", component.pod.item));
        let down = components.iter().filter(|component| !component.pod.is_ready);
        let down = down.map(|component| format!("{} is not ready", component.pod.item));
        let proof = format!(
            "pods {}; Services {}",
            list(&desired.pods.wanted),
            list(&desired.services.wanted)
        );
        let disagreements = nodes.chain(addons).chain(flags);
        match desired.pods.change() || desired.services.change() {
            true => unless(disagreements.chain(down).take(OBJECTIONS), proof),
            false => match unless(disagreements.take(OBJECTIONS), proof) {
                (Outcome::Failed, detail) => {
                    (Outcome::Unproven, format!("not changed by this run: {detail}"))
                }
                passed => passed,
            },
        }
    }

    fn leftovers(&self) -> Judgement {
        let (desired, Evidence { pods, services, .. }) = (self.desired, self.evidence);
        let left_pods =
            pods.iter().filter(|pod| pod.addresses.iter().any(|own| desired.pods.strands(*own)));
        let left_pods = left_pods.map(|pod| (&pod.item, &pod.addresses));
        let left_services =
            services.iter().filter(|service| desired.must_recreate_service(service));
        let left =
            left_pods.chain(left_services.map(|KubeService { item, addresses }| (item, addresses)));
        unless(
            left.map(|(item, addresses)| format!("{item} is at {}", list(addresses)))
                .take(OBJECTIONS),
            format!("{}, {}", count(pods.len(), "pod"), count(services.len(), "Service")),
        )
    }
}
