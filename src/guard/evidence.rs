//! What the control planes were just seen to hold, and what of that the cluster would go on without.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{Etcd, Loss, Member, MemberId, NodeName};

#[derive(Clone, Debug)]
pub struct Evidence {
    pub keeper: Keeper,
    /// The control planes that have answered.
    pub nodes: BTreeMap<NodeName, Seen>,
    pub silent: BTreeSet<NodeName>,
}

/// What has the data that the cluster is to go on with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Keeper {
    Node(NodeName),
    Snapshot,
}

#[derive(Clone, Debug)]
pub struct Seen {
    pub etcd: Etcd,
    /// Its etcd cannot start, in this boot or the next.
    pub is_stopped: bool,
    /// Its folder has a write-ahead log, whether or not that was read.
    pub has_log: bool,
    pub disk: Disk,
    pub log: Option<Log>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Disk {
    Empty,
    /// What a join leaves that failed before it had a log, and so before it took any write.
    Unused,
    Known(Data),
    /// Also if nobody has tried. It counts as the newest data.
    Unread,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Data {
    pub keys: u64,
    pub revision: i64,
    /// The raft index up to which the database has applied the log.
    pub applied: u64,
    pub members: Vec<Member>,
    /// The keeper's database is proved to have every write of this one.
    pub is_kept: bool,
}

/// The end of a member's write-ahead log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Log {
    pub cluster: MemberId,
    pub member: MemberId,
    pub committed: u64,
    /// How many writes it has not applied, and the raft index of the last.
    pub writes: u64,
    pub last_write: u64,
    /// The changes of membership that it has not applied.
    pub removed: BTreeSet<MemberId>,
    pub adds_voter: bool,
}

impl Seen {
    /// One that is only late to answer may have quorum.
    pub(super) fn serves(&self) -> bool {
        self.etcd.is_serving() || self.etcd.is_late()
    }

    fn member(&self) -> Option<MemberId> {
        self.etcd.status.map(|status| status.member).or(self.log.as_ref().map(|log| log.member))
    }

    fn data(&self) -> Option<&Data> {
        if let Disk::Known(data) = &self.disk { Some(data) } else { None }
    }

    fn listed(&self) -> &[Member] {
        let stored = || self.data().map(|data| &data.members[..]);
        self.etcd.members.as_deref().or_else(stored).unwrap_or_default()
    }

    /// The other voters that it may be waiting for. `None` if that is not known.
    fn partners(&self) -> Option<BTreeSet<MemberId>> {
        let (data, log) = (self.data()?, self.log.as_ref().filter(|log| !log.adds_voter)?);
        let voters = data.members.iter().filter(|own| !own.is_learner).map(|own| own.id);
        Some(voters.chain(log.removed.iter().copied()).filter(|id| *id != log.member).collect())
    }

    pub(super) fn expects_nobody(&self) -> bool {
        self.partners().is_some_and(|partners| partners.is_empty())
    }

    pub(super) fn is_one_of_two_with(&self, other: MemberId) -> bool {
        self.partners() == Some([other].into())
    }
}

impl Evidence {
    fn keeper(&self) -> Option<&Seen> {
        let Keeper::Node(keeper) = &self.keeper else { return None };
        self.nodes.get(keeper)
    }

    /// Whether it is a member of the cluster that the keeper serves. The keeper has listed the members
    /// by a linearizable read, so it has every write that this cluster has acknowledged.
    pub(super) fn is_with_the_keeper(&self, seen: &Seen) -> bool {
        let ids = |seen: &Seen| {
            Some(BTreeSet::from_iter(seen.etcd.members.as_ref()?.iter().map(|own| own.id)))
        };
        let Some(listed) = self.keeper().and_then(ids) else { return false };
        match ids(seen) {
            Some(own) => own == listed,
            // IDs alone can mislead: a node that is bootstrapped again gets those of the first time.
            None => {
                seen.member().is_some_and(|member| listed.contains(&member))
                    && seen.data().is_none_or(|data| data.is_kept)
            }
        }
    }

    /// All that is lost if only the keeper's data goes on.
    pub fn losses(&self) -> Vec<Loss> {
        self.nodes.keys().flat_map(|node| self.losses_on(node)).chain(self.unseen()).collect()
    }

    pub fn losses_on(&self, node: &NodeName) -> Vec<Loss> {
        let seen = self.nodes.get(node).filter(|seen| !self.is_with_the_keeper(seen));
        let Some(seen) = seen else { return Vec::new() };
        let (node, member, serves) = (|| node.clone(), seen.member(), seen.serves());
        let data = match &seen.disk {
            Disk::Empty | Disk::Unused => return Vec::new(),
            Disk::Known(data) => data,
            Disk::Unread => {
                let committed = seen.log.as_ref().map(|log| log.committed);
                return vec![Loss::Unread { node: node(), member, committed, serves }];
            }
        };
        let Data { keys, revision, .. } = *data;
        let writes = Loss::Writes { node: node(), member, keys, revision, serves };
        let log = seen.log.as_ref().filter(|log| !serves && !self.has_applied(log, data));
        let logged = log.map(|log| Loss::Logged {
            node: node(),
            member,
            writes: log.writes,
            last: log.last_write,
        });
        (serves || !data.is_kept).then_some(writes).into_iter().chain(logged).collect()
    }

    /// Whether what goes on has come past the last write in this log.
    fn has_applied(&self, log: &Log, data: &Data) -> bool {
        let is_past = |other: &Seen| {
            let (theirs, kept) = other.log.as_ref().zip(other.data().filter(|own| own.is_kept))?;
            // An etcd with quorum has decided about every entry that an old member still has.
            let is_decided = other.etcd.is_serving() && self.is_with_the_keeper(other);
            Some(theirs.cluster == log.cluster && (is_decided || kept.applied >= log.last_write))
        };
        log.writes == 0 || (data.is_kept && self.nodes.values().any(|it| is_past(it) == Some(true)))
    }

    /// The members that some node lists, and that nobody has seen. Those of a keeper with quorum
    /// have nothing that it lacks, and a list that such a keeper has outlived means nothing.
    pub fn unseen(&self) -> Vec<Loss> {
        let has_quorum = self.keeper().is_some_and(|keeper| keeper.etcd.is_serving());
        let counts =
            |seen: &&Seen| !has_quorum || (seen.serves() && !self.is_with_the_keeper(seen));
        let listed = self.nodes.values().filter(counts).flat_map(Seen::listed);
        let unseen = listed.filter_map(|member| {
            let node = member.name.clone().filter(|name| !self.nodes.contains_key(name))?;
            let is_renamed = self.nodes.values().any(|seen| seen.member() == Some(member.id));
            let loss = Loss::Unseen { node, member: member.id, peers: member.peers.clone() };
            (!is_renamed).then_some((member.id, loss))
        });
        BTreeMap::from_iter(unseen).into_values().collect()
    }
}
