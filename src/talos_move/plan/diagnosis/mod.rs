//! Works out what has happened to a cluster, from what etcd has stored and where the nodes are.

mod holdings;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::Serialize;

pub use self::holdings::EtcdCopy;
use self::holdings::Holdings;
use crate::config::MachineConfig;
use crate::mapping::Mapping;
use crate::model::text::list;
use crate::model::{Member, MemberId, NodeName};
use crate::talos_move::inventory::{Inventory, Node, Origin};
use crate::talos_move::plan::target::named_after;
use crate::talos_move::plan::{End, Finding, Request, Target, kubernetes};
use crate::talos_move::runbook::Purpose;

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
    #[error("{node} is a control plane but not a member of etcd")]
    Stray { node: NodeName },
    #[error("{node} is a member, but its etcd does not serve")]
    Stalled { node: NodeName },
    #[error("{node} is a learner that Talos will no longer promote")]
    StuckLearner { node: NodeName },
    #[error("learner {member} never started, and keeps every other node from joining")]
    DeadLearner { member: MemberId },
    #[error(
        "{node} cannot set its clock, and Talos starts neither etcd nor the kubelet until it has"
    )]
    Clock { node: NodeName },
    #[error("etcd on {node} has not started. Talos says: {note:?}")]
    NotStarted { node: NodeName, note: String },
    #[error("{node} is called {hostname} now, because its name follows its address")]
    Renamed { node: NodeName, hostname: String },
    #[error(
        "the kubelet on {node} has no address, because its validSubnets match none of the node's"
    )]
    NoKubeletAddress { node: NodeName },
    #[error("{node} still has a setting that an unfinished run of reip has given it")]
    Temporary { node: NodeName },
    #[error("the config of {} still names {}", list(.nodes), list(.addresses))]
    Outdated { nodes: Vec<NodeName>, addresses: BTreeSet<String> },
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
    pub fn of(
        inventory: &'a Inventory,
        copies: &BTreeMap<NodeName, EtcdCopy>,
        mapping: &Mapping,
        data_from: Option<&NodeName>,
    ) -> Result<Self, Box<Finding>> {
        let holdings = Holdings { inventory, copies };
        let best = holdings.real(data_from)?;
        let stored = || copies.get(&best.name).map(|copy| copy.members.clone());
        let members = best.live.etcd.members.clone().or_else(stored).unwrap_or_default();
        // Each node's etcd data says which member it is, whatever its name and address are now.
        let id_of = |node: &Node| {
            let stored = || copies.get(&node.name)?.member;
            node.live.etcd.status.map(|status| status.member).or_else(stored)
        };
        let is_listed = |node: &&Node| members.iter().any(|member| Some(member.id) == id_of(node));
        let (known, others): (Vec<_>, Vec<_>) = inventory.control_planes().partition(is_listed);
        let members = members.iter().map(|member| {
            let node = known.iter().copied().find(|node| id_of(node) == Some(member.id));
            (member.clone(), node.or_else(|| likely_node(member, &others, mapping)))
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

    /// Whether it has to join etcd anew: it is no member, or it lacks its member's data.
    pub fn is_stray(&self, node: &Node) -> bool {
        let etcd = &node.live.etcd;
        let is_in = |own: &Member| etcd.has_data && (!own.is_learner || etcd.status.is_some());
        node.is_control_plane()
            && (self.foreign.contains(&node.name) || !self.member_of(node).is_some_and(is_in))
    }

    /// The members that no node serves as, nor ever will.
    pub fn dead(&self) -> impl Iterator<Item = MemberId> {
        let dead =
            self.members.iter().filter(|(_, node)| node.is_none_or(|own| self.is_stray(own)));
        dead.map(|(member, _)| member.id)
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

    /// Old address to new, for each member that no longer has the address under which it is listed.
    pub fn moved(&self) -> BTreeMap<IpAddr, IpAddr> {
        let pairs = self.readdressed().flat_map(|(member, node)| {
            let gained = actual_peers(node).into_iter().filter(|peer| !member.peers.contains(peer));
            let lost = member.peers.iter().copied().filter(|old| !node.holds(*old));
            lost.zip(gained).filter(|(old, new)| old.is_ipv4() == new.is_ipv4())
        });
        pairs.collect()
    }

    pub fn symptoms(&self, request: &Request<'_>, targets: &[Target<'_>]) -> Vec<Symptom> {
        let mut symptoms = self.of_etcd(
            request.inventory,
            request.recovery.map_or(&BTreeMap::new(), |own| &own.copies),
        );
        if request.purpose() != Purpose::Rescue {
            return symptoms;
        }
        let is_moving = request.end().is_some_and(End::is_of_a_move);
        let overlaid = request
            .inventory
            .nodes
            .iter()
            .filter(|node| !is_moving && node.has_overlay() && !node.has_temporary_setting());
        symptoms.extend(overlaid.map(|node| Symptom::Temporary { node: node.name.clone() }));
        let stale = Vec::from_iter(targets.iter().filter(|target| !target.changes.is_empty()));
        symptoms.extend((!stale.is_empty()).then(|| Symptom::Outdated {
            nodes: stale.iter().map(|target| target.name().clone()).collect(),
            addresses:
                stale.iter().flat_map(|own| &own.changes).map(|own| own.old.clone()).collect(),
        }));
        // Whatever the configs lack also shows in Kubernetes, where it is no cause.
        let is_current =
            !is_moving && targets.iter().all(|own| own.config == own.node.config && !own.moves());
        symptoms.extend(
            (is_current && kubernetes::lags(request.inventory)).then_some(Symptom::KubernetesLags),
        );
        symptoms
    }

    fn of_etcd(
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
        symptoms.extend(inventory.nodes.iter().flat_map(of_the_node).flatten());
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
            let (own, node) = (node, node.name.clone());
            match self.member_of(own).filter(|_| !self.is_stray(own)) {
                Some(member) if member.is_learner => Some(Symptom::StuckLearner { node }),
                Some(_) => own.live.etcd.members.is_none().then_some(Symptom::Stalled { node }),
                None => Some(Symptom::Stray { node }),
            }
        }));
        symptoms
    }
}

/// What its own services say.
fn of_the_node(node: &Node) -> [Option<Symptom>; 4] {
    let (name, etcd) = (|| node.name.clone(), &node.live.etcd);
    let is_renamed = node.short_hostname() != node.name.as_str();
    let has_not_started = etcd.has_data && !etcd.runs() && node.live.time_synced;
    [
        node.has_temporary_setting().then(|| Symptom::Temporary { node: name() }),
        is_renamed
            .then(|| Symptom::Renamed { node: name(), hostname: node.hostname.value.clone() }),
        lacks_kubelet_address(node, &node.config)
            .then(|| Symptom::NoKubeletAddress { node: name() }),
        match node.live.time_synced {
            false => Some(Symptom::Clock { node: name() }),
            true => has_not_started
                .then(|| Symptom::NotStarted { node: name(), note: etcd.note.clone() }),
        },
    ]
}

pub(super) fn lacks_kubelet_address(node: &Node, config: &MachineConfig) -> bool {
    let filter = &config.settings().kubelet_subnets;
    let own = node.addresses.iter().map(|own| &own.net).chain(config.settings().networks());
    !filter.is_empty() && filter.select(&Vec::from_iter(own.map(|net| net.addr()))).is_empty()
}

/// Calls each node by its old name, where its hostname followed its address: that of its etcd member,
/// or else the one that its old address implies. Returns those names by the current ones. A rescue
/// then makes them the hostnames again.
pub fn restore_names(
    inventory: &mut Inventory,
    copies: &mut BTreeMap<NodeName, EtcdCopy>,
    mapping: &Mapping,
    data_from: Option<&NodeName>,
) -> BTreeMap<NodeName, NodeName> {
    let diagnosis = Diagnosis::of(inventory, copies, mapping, data_from).ok();
    let members = diagnosis.iter().flat_map(|own| own.members.clone());
    let listed = members.filter_map(|(member, node)| Some((node?, member.name?)));
    // A member with quorum has told etcd its new name already, but perhaps not its new address.
    let moved = diagnosis.iter().flat_map(Diagnosis::moved);
    let pairs = moved.chain(mapping.address_pairs());
    let implied = pairs.filter_map(|(old, new)| {
        let node = inventory.holder(new).filter(|node| node.hostname.origin == Origin::Default)?;
        (node.name == named_after(new)).then(|| (node, named_after(old)))
    });
    let names = implied.chain(listed).filter(|(node, before)| node.name != *before);
    let renamed = BTreeMap::from_iter(names.map(|(node, before)| (node.name.clone(), before)));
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

/// For a member whose data no node has: by name, and then by address.
fn likely_node<'a>(member: &Member, nodes: &[&'a Node], mapping: &Mapping) -> Option<&'a Node> {
    let find = |is_it: &dyn Fn(&Node) -> bool| nodes.iter().copied().find(|node| is_it(node));
    let moved = |peer: &IpAddr| mapping.address(*peer).map(|moved| moved.to);
    find(&|node| member.name.as_ref() == Some(&node.name))
        .or_else(|| {
            find(&|node| member.peers.iter().filter_map(moved).any(|peer| node.holds(peer)))
        })
        .or_else(|| {
            find(&|node| member.name.is_none() && member.peers.iter().any(|peer| node.holds(*peer)))
        })
}
