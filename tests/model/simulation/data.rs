//! The writes on each disk. The world knows who follows whom, and this moves the data accordingly.

use std::sync::Arc;

use crate::harm::Start;
use crate::world::{Addresses, Disk, Member, World};

#[derive(Clone, Debug, Default)]
pub struct Database {
    /// Each with its revision. No key is written twice.
    pub writes: Vec<(i64, u32)>,
    pub compacted: i64,
    pub index: u64,
    pub members: [Option<(u64, Member)>; 5],
    pub removed: Vec<u64>,
    /// The last entry of the raft log is the last of `writes`.
    ends_with_a_write: bool,
}

/// What one node has in etcd's folder.
#[derive(Clone, Debug)]
pub struct Replica {
    /// Which of the world's clusters it comes from.
    pub origin: usize,
    pub cluster: u64,
    pub member: u64,
    pub database: Arc<Database>,
    /// A write that is in its log, and that a power cut has kept out of its database.
    pub unapplied: Option<u32>,
}

#[derive(Debug, Default)]
pub struct Data {
    /// For each of the world's clusters, its ID and all that it has committed.
    pub clusters: Vec<(u64, Arc<Database>)>,
    pub replicas: [Option<Replica>; 5],
    pub uploads: [Option<Database>; 5],
    joins: u64,
}

impl Database {
    pub fn revision(&self) -> i64 {
        self.writes.last().map_or(1, |(revision, _)| *revision).max(self.compacted)
    }

    pub fn has(&self, write: u32) -> bool {
        self.writes.iter().any(|(_, own)| *own == write)
    }

    pub fn listed(&self) -> impl Iterator<Item = (usize, u64, Member)> {
        let entries = self.members.iter().enumerate();
        entries.filter_map(|(node, entry)| entry.map(|(id, member)| (node, id, member)))
    }
}

impl Replica {
    pub fn has(&self, write: u32) -> bool {
        self.database.has(write) || self.unapplied == Some(write)
    }
}

/// etcd derives the IDs of a new cluster from its first address, so they can come again.
fn founders_id(peers: Addresses) -> u64 {
    let Some(std::net::IpAddr::V4(address)) = peers.list().pop_first() else { unreachable!() };
    address.to_bits().into()
}

impl Data {
    /// After every change to the world.
    pub fn follow(&mut self, world: &World) {
        while self.clusters.len() < world.clusters.len() {
            self.found(world, self.clusters.len());
        }
        for (cluster, (_, database)) in world.clusters.iter().zip(&mut self.clusters) {
            for (node, entry) in cluster.members.into_iter().enumerate() {
                let known = database.members[node];
                if known.map(|(_, member)| member) == entry {
                    continue;
                }
                self.joins += 1;
                let (id, database) = (known.map_or(self.joins, |it| it.0), Arc::make_mut(database));
                database.members[node] = entry.map(|member| (id, member));
                database.removed.extend(entry.is_none().then_some(id));
                // A member that starts without quorum cannot publish its name, so that takes no entry.
                database.index += u64::from(cluster.leader.is_some());
                database.ends_with_a_write &= cluster.leader.is_none();
            }
        }
        for node in world.nodes() {
            match world.machines[node].disk {
                Disk::Empty | Disk::Half { .. } => self.replicas[node] = None,
                Disk::Removed => {}
                Disk::Member { cluster, .. } => {
                    let (origin, known) = (usize::from(cluster), &self.replicas[node]);
                    let (cluster, all) = self.clusters[origin].clone();
                    let member = all.members[node].unwrap().0;
                    let is_new = known.as_ref().is_none_or(|own| own.origin != origin);
                    let database = match is_new {
                        _ if world.follows(node) => all,
                        true if all.listed().count() == 1 => all,
                        // A learner that has yet to hear from the leader.
                        true => Arc::default(),
                        false => continue,
                    };
                    self.replicas[node] =
                        Some(Replica { origin, cluster, member, database, unapplied: None });
                }
            }
        }
    }

    fn found(&mut self, world: &World, cluster: usize) {
        let (node, how) = world.clusters[cluster].founded.unzip();
        let node = node.unwrap_or(0);
        let member = world.clusters[cluster].members[node].unwrap();
        let id = founders_id(member.peers);
        let (cluster, id, mut database) = match how {
            Some(Start::Force) => {
                // It drops what it has only logged.
                let own = self.replicas[node].as_ref().unwrap();
                let mut database = Database::clone(&own.database);
                let others = own.database.listed().filter(|(other, ..)| *other != node);
                database.removed.extend(others.map(|(_, id, _)| id));
                database.index += 2;
                (own.cluster, own.member, database)
            }
            _ => {
                let upload = self.uploads[node].take().filter(|_| how == Some(Start::Bootstrap));
                let Database { writes, compacted, .. } = upload.unwrap_or_default();
                (id << 8, id, Database { writes, compacted, index: 2, ..Database::default() })
            }
        };
        database.members = Default::default();
        (database.members[node], database.ends_with_a_write) = (Some((id, member)), false);
        self.clusters.push((cluster, database.into()));
    }

    pub fn write(&mut self, world: &World, cluster: usize, write: u32) {
        let database = Arc::make_mut(&mut self.clusters[cluster].1);
        database.writes.push((database.revision() + 1, write));
        (database.index, database.ends_with_a_write) = (database.index + 1, true);
        self.follow(world);
    }

    /// etcd acknowledges a write before it has noted its commit or put it into the database.
    pub fn crash(&mut self, node: usize) {
        let Some(replica) = &mut self.replicas[node] else { return };
        if replica.database.ends_with_a_write {
            let database = Arc::make_mut(&mut replica.database);
            replica.unapplied = database.writes.pop().map(|(_, write)| write);
            (database.index, database.ends_with_a_write) = (database.index - 1, false);
        }
    }
}
