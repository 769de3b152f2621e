//! Works out what has happened to a cluster, from what etcd has stored and where the nodes are.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::Serialize;

use super::holdings::Holdings;
use super::{EtcdCopy, Rescue};
use crate::engine::Consent;
use crate::mapping::Mapping;
use crate::model::text::list;
use crate::model::{Member, MemberId, NodeName};
use crate::talos_move::inventory::{Inventory, Node};
use crate::talos_move::plan::Finding;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Symptom {
    #[error(
        "kube-proxy or the CNI still uses an address that the nodes have given up, or reip has left a Node cordoned"
    )]
    KubernetesLags,
    #[error(
        "etcd has no quorum. Its members dial each other at the addresses in their member list, and changing that list takes quorum"
    )]
    NoQuorum,
    #[error("{node} holds {data}; its etcd {}", if *.serves { "serves" } else { "does not serve" })]
    Holds { node: NodeName, serves: bool, data: EtcdCopy },
    #[error("{node} has the data of another etcd cluster than {real}, which has the real data")]
    OtherCluster { node: NodeName, real: NodeName },
    #[error("{node} is at {}, but etcd lists it at {}", list(.actual), list(.listed))]
    Readdressed { node: NodeName, listed: BTreeSet<IpAddr>, actual: BTreeSet<IpAddr> },
    #[error("{node} has revision {revision}, {missing} behind {best}")]
    Behind { node: NodeName, revision: i64, missing: i64, best: NodeName },
    #[error("member {node} does not answer")]
    Absent { node: NodeName },
    #[error("{node} is a control plane but no member of etcd")]
    Stray { node: NodeName },
    #[error("{node} is a member, but its etcd does not serve")]
    Stalled { node: NodeName },
    #[error("{node} is a learner that Talos will no longer promote")]
    StuckLearner { node: NodeName },
    #[error("learner {member} never started, and keeps every other node from joining")]
    DeadLearner { member: MemberId },
    #[error("the old addresses cannot be brought back: {why}")]
    NoWayBack { why: &'static str },
}

/// The members that count, and the node behind each.
#[derive(Debug)]
pub(super) struct Diagnosis<'a> {
    /// Of the nodes with the real data, one with quorum, or else the one with the most.
    pub best: &'a Node,
    /// The nodes with the data of another cluster.
    pub foreign: BTreeSet<NodeName>,
    pub has_quorum: bool,
    pub members: Vec<(Member, Option<&'a Node>)>,
}

impl<'a> Diagnosis<'a> {
    pub fn of(request: &Rescue<'a>) -> Result<Self, Box<Finding>> {
        let Rescue { inventory, copies, mapping, data_from, .. } = *request;
        let holdings = Holdings { inventory, copies };
        let best = holdings.real(data_from)?;
        let stored = || copies.get(&best.name).map(|copy| copy.members.clone());
        let members = best.live.etcd.members.clone().or_else(stored).unwrap_or_default();
        let members = members.into_iter().map(|member| {
            let node = node_of(&member, inventory, mapping);
            (member, node)
        });
        Ok(Self {
            best,
            foreign: holdings.foreign(best),
            has_quorum: best.live.etcd.members.is_some(),
            members: members.collect(),
        })
    }

    pub fn member_of(&self, node: &Node) -> Option<&Member> {
        self.members
            .iter()
            .find(|(_, own)| own.is_some_and(|own| own.id == node.id))
            .map(|(member, _)| member)
    }

    /// Whether enough members have their data, or may yet answer, for a quorum to come back.
    pub fn can_regain_quorum(&self, fenced: &BTreeSet<NodeName>) -> bool {
        let voters = || self.members.iter().filter(|(member, _)| !member.is_learner);
        let able = voters().filter(|(member, node)| match node {
            Some(node) => node.live.etcd.has_data && !self.foreign.contains(&node.name),
            None => member.name.as_ref().is_none_or(|name| !fenced.contains(name)),
        });
        able.count() * 2 > voters().count()
    }

    pub fn absent(&self) -> impl Iterator<Item = (NodeName, &Member)> {
        let unseen = self.members.iter().filter(|(_, node)| node.is_none());
        unseen.filter_map(|(member, _)| Some((member.name.clone()?, member)))
    }

    /// The members whose node no longer has the addresses that etcd lists.
    pub fn readdressed(&self) -> impl Iterator<Item = (&Member, &'a Node)> {
        let known = self.members.iter().filter_map(|(member, node)| Some((member, (*node)?)));
        let known =
            known.filter(|(_, node)| node.live.etcd.has_data && !self.foreign.contains(&node.name));
        known.filter(|(member, node)| member.name.is_some() && member.peers != actual_peers(node))
    }

    pub fn symptoms(
        &self,
        inventory: &Inventory,
        copies: &BTreeMap<NodeName, EtcdCopy>,
    ) -> Vec<Symptom> {
        let mut symptoms = Vec::from_iter((!self.has_quorum).then_some(Symptom::NoQuorum));
        symptoms.extend(self.readdressed().map(|(member, node)| Symptom::Readdressed {
            node: node.name.clone(),
            listed: member.peers.clone(),
            actual: actual_peers(node),
        }));
        let real = || self.best.name.clone();
        symptoms.extend(
            self.foreign
                .iter()
                .map(|node| Symptom::OtherCluster { node: node.clone(), real: real() }),
        );
        symptoms.extend(self.absent().map(|(node, _)| Symptom::Absent { node }));
        if !self.has_quorum {
            let newest = copies.get(&self.best.name).map_or(0, |copy| copy.revision);
            let behind = copies
                .iter()
                .filter(|(node, copy)| copy.revision < newest && !self.foreign.contains(*node));
            symptoms.extend(behind.map(|(node, copy)| Symptom::Behind {
                node: node.clone(),
                revision: copy.revision,
                missing: newest.saturating_sub(copy.revision),
                best: self.best.name.clone(),
            }));
            return symptoms;
        }
        let has_started =
            |node: &Option<&Node>| node.is_some_and(|node| node.live.etcd.status.is_some());
        let dead =
            self.members.iter().filter(|(member, node)| member.is_learner && !has_started(node));
        symptoms.extend(dead.map(|(member, _)| Symptom::DeadLearner { member: member.id }));
        symptoms.extend(inventory.control_planes().filter_map(|node| {
            let (etcd, member, node) = (&node.live.etcd, self.member_of(node), node.name.clone());
            match member {
                _ if self.foreign.contains(&node) => Some(Symptom::Stray { node }),
                Some(member) if member.is_learner && etcd.status.is_some() => {
                    Some(Symptom::StuckLearner { node })
                }
                Some(member) if member.is_learner || !etcd.has_data => {
                    Some(Symptom::Stray { node })
                }
                Some(_) => etcd.members.is_none().then_some(Symptom::Stalled { node }),
                None => Some(Symptom::Stray { node }),
            }
        }));
        symptoms
    }
}

/// Calls each node by its name in etcd, where its hostname followed its address. Returns those
/// names by the current ones. A rescue then makes them the hostnames again.
pub fn restore_names(
    inventory: &mut Inventory,
    copies: &mut BTreeMap<NodeName, EtcdCopy>,
    mapping: Option<&Mapping>,
    data_from: Option<&NodeName>,
) -> BTreeMap<NodeName, NodeName> {
    let consent = &Consent::default();
    let request =
        Rescue { inventory, copies, mapping, consent, rebuild: false, data_from, unfinished: None };
    let members = Diagnosis::of(&request).map(|diagnosis| diagnosis.members).unwrap_or_default();
    let names =
        members.into_iter().filter_map(|(member, node)| Some((node?.name.clone(), member.name?)));
    let renamed: BTreeMap<_, _> = names.filter(|(now, before)| now != before).collect();
    let restored = |name: &NodeName| renamed.get(name).unwrap_or(name).clone();
    inventory.nodes.iter_mut().for_each(|node| node.name = restored(&node.name));
    for copy in copies.values_mut() {
        copy.differs_from = copy.differs_from.iter().map(restored).collect();
    }
    *copies =
        std::mem::take(copies).into_iter().map(|(node, copy)| (restored(&node), copy)).collect();
    renamed
}

/// What Talos wants etcd to advertise, unless that is left over from a filter that matches nothing.
pub(super) fn actual_peers(node: &Node) -> BTreeSet<IpAddr> {
    let is_real = !node.peers.is_empty() && node.peers.iter().all(|peer| node.holds(*peer));
    if is_real { node.peers.clone() } else { [node.address].into() }
}

/// By member ID where etcd still answers; then by name; then by address, since a name may have
/// followed the address.
fn node_of<'a>(
    member: &Member,
    inventory: &'a Inventory,
    mapping: Option<&Mapping>,
) -> Option<&'a Node> {
    let find = |is_it: &dyn Fn(&Node) -> bool| inventory.control_planes().find(|node| is_it(node));
    let moved =
        |peer: &IpAddr| mapping.and_then(|mapping| mapping.address(*peer)).map(|moved| moved.to);
    find(&|node| node.live.etcd.status.is_some_and(|status| status.member == member.id))
        .or_else(|| find(&|node| member.name.as_ref() == Some(&node.name)))
        .or_else(|| {
            find(&|node| member.peers.iter().filter_map(moved).any(|peer| node.holds(peer)))
        })
        .or_else(|| {
            find(&|node| member.name.is_none() && member.peers.iter().any(|peer| node.holds(*peer)))
        })
}
