//! Which node has the real etcd data. Quorum does not show that: an empty cluster that somebody
//! bootstrapped by mistake has quorum too.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use jiff::Timestamp;
use serde::Serialize;

use crate::model::text::{count, list};
use crate::model::{Member, MemberId, NodeName};
use crate::talos_move::inventory::{Inventory, Node};
use crate::talos_move::plan::Finding;

/// What a copy of one node's data says.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct EtcdCopy {
    pub cluster: Option<MemberId>,
    pub member: Option<MemberId>,
    /// When its Kubernetes was created, and when that last wrote. File times show neither.
    pub since: Option<Timestamp>,
    pub written: Option<Timestamp>,
    /// How far into the raft log the data goes.
    pub index: u64,
    pub revision: i64,
    pub keys: u64,
    pub members: Vec<Member>,
    /// The nodes whose data has another past.
    pub differs_from: BTreeSet<NodeName>,
}

impl fmt::Display for EtcdCopy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at revision {}", count(self.keys, "key"), self.revision)?;
        self.cluster.map_or(Ok(()), |cluster| write!(f, ", in cluster {cluster}"))?;
        write!(f, " with members {}", list(self.members.iter().flat_map(|member| &member.name)))?;
        self.since.map_or(Ok(()), |since| write!(f, ", created at {since:.0}"))?;
        match self.written {
            Some(written) => write!(f, ", last written at {written:.0}"),
            None => write!(f, ", of unknown age"),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Holdings<'a, 's> {
    pub inventory: &'a Inventory,
    pub copies: &'s BTreeMap<NodeName, EtcdCopy>,
}

impl<'a> Holdings<'a, '_> {
    fn holders(self) -> impl Iterator<Item = &'a Node> {
        let control_planes = self.inventory.control_planes();
        control_planes
            .filter(move |node| node.live.etcd.is_serving() || self.copies.contains_key(&node.name))
    }

    /// The node to go on with: the best of `named`'s cluster, or else one that has all that any has.
    pub fn real(self, named: Option<&NodeName>) -> Result<&'a Node, Box<Finding>> {
        let mut candidates = Vec::from_iter(self.holders());
        if let Some(name) = named {
            let named = self.holders().find(|node| node.name == *name);
            let named = named.ok_or_else(|| Finding::NoDataOn { node: name.clone() })?;
            // One that serves may have been restored on purpose.
            candidates.retain(|node| match named.live.etcd.is_serving() {
                true => self.serves_with(node, named),
                false => self.covers(node, named),
            });
            // If its history has since gone two ways, the name does not say which is meant.
            let mut pairs = candidates.iter().flat_map(|a| candidates.iter().map(move |b| (a, b)));
            if pairs.any(|(one, other)| self.differ(one, other)) {
                candidates.clear();
            }
        } else if candidates.is_empty() {
            // Data that could not be copied is still the real data, if there is no other.
            let unread = self.inventory.control_planes().filter(|node| node.live.etcd.has_data);
            let [only] = Vec::from_iter(unread)[..] else { return Err(Finding::NoData.into()) };
            return Ok(only);
        } else {
            candidates.retain(|node| self.holders().all(|other| self.covers(node, other)));
        }
        // Of equals, the first.
        let best = candidates.into_iter().min_by_key(|node| {
            let (etcd, copy) = (&node.live.etcd, self.copies.get(&node.name));
            let progress = copy.map(|copy| (copy.revision, copy.is_own_voter(), copy.index));
            Reverse((etcd.is_serving(), etcd.is_serving() && etcd.is_leader(), progress))
        });
        best.ok_or_else(|| Finding::Split { sides: self.sides() }.into())
    }

    /// Those whose data is not from the cluster of `real`.
    pub fn foreign(self, real: &Node) -> BTreeSet<NodeName> {
        let is_foreign = |node: &&Node| {
            node.id != real.id
                && !self.serves_with(real, node)
                && (node.live.etcd.is_serving() || self.differ(real, node))
        };
        self.holders().filter(is_foreign).map(|node| node.name.clone()).collect()
    }

    /// Whether nothing is lost by taking `node`'s data instead of `other`'s.
    fn covers(self, node: &Node, other: &Node) -> bool {
        let (Some(own), Some(theirs)) = (self.copies.get(&node.name), self.copies.get(&other.name))
        else {
            return node.id == other.id || self.serves_with(node, other);
        };
        // A cluster that serves older data may have been restored on purpose.
        let is_in_use = other.live.etcd.is_serving() && theirs.revision > 1;
        node.id == other.id
            || self.serves_with(node, other)
            || (!self.differ(node, other) && own.revision >= theirs.revision && !is_in_use)
    }

    /// Whether `other` is a member of the cluster that `node` serves. Copies of two such nodes may be
    /// at different revisions only because they were taken one after the other.
    fn serves_with(self, node: &Node, other: &Node) -> bool {
        let Some(members) = &node.live.etcd.members else { return false };
        let id = self.copies.get(&other.name).and_then(|copy| copy.member);
        let id = other.live.etcd.status.map(|status| status.member).or(id);
        let ids = |members: &[Member]| BTreeSet::from_iter(members.iter().map(|member| member.id));
        match &other.live.etcd.members {
            Some(theirs) => ids(theirs) == ids(members) && !self.differ(node, other),
            None => id.is_none_or(|id| ids(members).contains(&id)) && !self.differ(node, other),
        }
    }

    fn differ(self, node: &Node, other: &Node) -> bool {
        self.copies.get(&node.name).is_some_and(|copy| copy.differs_from.contains(&other.name))
    }

    fn sides(self) -> Vec<Vec<NodeName>> {
        let mut sides: Vec<(&Node, Vec<NodeName>)> = Vec::new();
        for node in self.holders() {
            let is_with = |first: &Node| {
                self.serves_with(first, node)
                    || self.serves_with(node, first)
                    || !(self.differ(first, node)
                        || first.live.etcd.is_serving()
                        || node.live.etcd.is_serving())
            };
            match sides.iter_mut().find(|(first, _)| is_with(first)) {
                Some((_, names)) => names.push(node.name.clone()),
                None => sides.push((node, vec![node.name.clone()])),
            }
        }
        sides.into_iter().map(|(_, names)| names).collect()
    }
}

impl EtcdCopy {
    /// The data of a member that was removed says so.
    fn is_own_voter(&self) -> bool {
        self.members.iter().any(|member| Some(member.id) == self.member && !member.is_learner)
    }
}
