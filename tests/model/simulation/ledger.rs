//! The judge. It keeps its own record of what etcd has acknowledged and of what the operator has
//! given up, and reip cannot see it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::data::Data;
use crate::world::{Addresses, Power, World, name_of};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    NoWriteIsLost,
    OneClusterServes,
    OneRunAtATime,
    NothingIsErasedUnasked,
    ExitZeroIsTrue,
    SafeIsTrue,
    NoTroubleNoFailure,
    NoPanic,
}

#[derive(Debug, Default)]
pub struct Ledger {
    /// Every acknowledged write, by its number, with the cluster that took it.
    pub writes: Vec<usize>,
    /// Those that the operator has agreed to lose, or that the world has destroyed.
    pub given_up: BTreeSet<u32>,
    /// The clusters that serve through no fault of reip's.
    pub excused: BTreeSet<usize>,
    /// For each process, the nodes that it has shown to serve and that the operator has given up, with
    /// the clusters that they served.
    pub abandoned: BTreeMap<usize, Vec<(usize, usize)>>,
    /// The processes, in the order of their first change.
    runs: Vec<usize>,
    /// For each node, the latest of those to have changed it.
    changed_by: BTreeMap<usize, usize>,
    pub broken: Option<(Promise, String)>,
}

pub fn serving(world: &World) -> impl Iterator<Item = usize> {
    (0..world.clusters.len()).filter(|cluster| world.clusters[*cluster].leader.is_some())
}

impl Ledger {
    pub fn accuse(&mut self, promise: Promise, how: String) {
        self.broken.get_or_insert((promise, how));
    }

    /// The yes for a node includes a cluster that the world then starts on it, since that has the same IDs.
    pub fn note_write(&mut self, world: &World, cluster: usize) {
        let founder = world.clusters[cluster].founded.map(|(node, _)| node);
        let founder = founder.filter(|_| self.excused.contains(&cluster));
        let mut abandoned = self.abandoned.values().flatten();
        if abandoned.any(|(node, own)| *own == cluster || founder == Some(*node)) {
            self.given_up.insert(self.writes.len() as u32);
        }
        self.writes.push(cluster);
    }

    pub fn owed(&self) -> impl Iterator<Item = u32> {
        (0..self.writes.len() as u32).filter(|write| !self.given_up.contains(write))
    }

    pub fn give_up_unless(&mut self, is_kept: impl Fn(u32) -> bool) {
        let lost = Vec::from_iter(self.owed().filter(|write| !is_kept(*write)));
        self.given_up.extend(lost);
    }

    pub fn require(&mut self, place: &str, is_kept: impl Fn(u32) -> bool) {
        let lost = Vec::from_iter(self.owed().filter(|write| !is_kept(*write)));
        if !lost.is_empty() {
            self.accuse(Promise::NoWriteIsLost, format!("the writes {lost:?} are not {place}"));
        }
    }

    pub fn count_clusters(&mut self, world: &World) {
        let ours = Vec::from_iter(serving(world).filter(|own| !self.excused.contains(own)));
        if let [one, other, ..] = ours[..] {
            let leader = |cluster: usize| name_of(world.clusters[cluster].leader.unwrap());
            let how = format!("{} and {} each lead a cluster", leader(one), leader(other));
            self.accuse(Promise::OneClusterServes, how);
        }
    }

    pub fn note_change(&mut self, process: usize, node: usize) {
        if !self.runs.contains(&process) {
            self.runs.push(process);
        }
        let turn = self.runs.iter().position(|own| *own == process).unwrap();
        if self.changed_by.insert(node, turn).is_some_and(|last| last > turn) {
            let how = format!("a run has changed {} after a later run did", name_of(node));
            self.accuse(Promise::OneRunAtATime, how);
        }
    }

    /// For a command that has said that its job is done. `places` are where the nodes then must be.
    pub fn judge_done(
        &mut self,
        world: &World,
        data: &Data,
        places: Option<&[IpAddr]>,
        late: &[usize],
    ) {
        if let Some(why) = unhealthy(world, places, late) {
            return self.accuse(Promise::ExitZeroIsTrue, why);
        }
        let node =
            world.nodes().find(|node| world.serves(*node) && !world.reached(*node).is_empty());
        let database = &data.replicas[node.unwrap()].as_ref().unwrap().database;
        self.require("in the cluster that is said to be done", |write| database.has(write));
        self.given_up.retain(|write| !database.has(*write));
    }
}

/// Of the machines that are on. Whether one that is off matters shows in the member list and the writes.
/// Nor is an outsider counted that is `late`: switched on after reip had looked for the nodes.
pub fn unhealthy(world: &World, places: Option<&[IpAddr]>, late: &[usize]) -> Option<String> {
    let on = || world.nodes().filter(|node| !world.reached(*node).is_empty());
    let Some(cluster) = on().find(|node| world.serves(*node)).and_then(|it| world.cluster_of(it))
    else {
        return Some("no cluster serves".into());
    };
    let objection = |node: usize| {
        let (machine, member) = (&world.machines[node], world.clusters[cluster].members[node]);
        let serves = world.serves(node) && world.cluster_of(node) == Some(cluster);
        let is_temporary = [machine.running, machine.saved].iter().any(|config| {
            config.forces_for_a_moment || (!config.is_worker && config.advertised.is_empty())
        });
        match places.map(|places| Addresses::at(places[node])) {
            _ if world.reached(node).is_empty() => (member.is_some() && machine.power != Power::Up)
                .then_some("is a member, and is off"),
            _ if late.contains(&node) && member.is_none_or(|own| own.is_learner) => None,
            _ if !machine.running.is_worker && !serves => Some("does not serve that cluster"),
            _ if is_temporary => Some("has a config that is meant for a moment"),
            Some(place) if machine.addresses() != place => Some("is not where it should be"),
            Some(_) if machine.running != machine.saved => Some("would boot with another config"),
            _ => None,
        }
    };
    world.nodes().find_map(|node| Some(format!("{} {}", name_of(node), objection(node)?)))
}
