//! What a node shows through the Talos API, and the same in reip's own types.

use reip::model::{
    self, Live, MemberId, NodeName, RaftStatus, Release, Service, Stage, Temporary, Version,
};

use super::{Addresses, Config, Disk, Etcd, Member, Power, World};
use crate::intern::Ref;

pub fn name_of(node: usize) -> NodeName {
    format!("node{}", node + 1).as_str().into()
}

pub fn index_of(name: &NodeName) -> usize {
    name.as_str().trim_start_matches("node").parse::<usize>().unwrap() - 1
}

/// A node has the same ID each time it joins; a call to an entry that has since gone is void.
pub fn member_id(node: usize) -> MemberId {
    MemberId(node as u64 + 1)
}

pub fn member_index(id: MemberId) -> usize {
    id.0 as usize - 1
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Showing {
    node: usize,
    is_going_down: bool,
    /// Stands in for the boot ID: boots differ only where etcd listens differently in them.
    pub listens: Option<Addresses>,
    pub running: Ref<Config>,
    saved: Option<Ref<Config>>,
    service: Service,
    has_data: bool,
    status: Option<Status>,
    members: Option<Vec<Option<Member>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Status {
    leads: bool,
    is_learner: bool,
    is_behind: bool,
}

impl World {
    pub fn service(&self, node: usize) -> Service {
        let machine = &self.machines[node];
        match machine.etcd {
            Etcd::Asking => Service::Preparing,
            Etcd::Admitted { .. } if machine.disk == Disk::Empty => Service::Preparing,
            Etcd::Waiting | Etcd::Admitted { .. } | Etcd::Crashing => Service::Waiting,
            Etcd::Running(_) if self.serves(node) => Service::Healthy,
            Etcd::Running(_) => Service::Running,
            Etcd::Ended => Service::Ended,
        }
    }

    pub fn showing(&self, node: usize) -> Showing {
        let machine = &self.machines[node];
        let has_data = machine.disk != Disk::Empty;
        Showing {
            node,
            is_going_down: machine.power != Power::Up,
            listens: self.process(node).map(|process| process.listens),
            running: machine.running,
            saved: machine.shows_saved.then_some(machine.saved),
            service: self.service(node),
            has_data,
            status: self.process(node).filter(|process| process.had_quorum).map(|_| Status {
                leads: self.leader_of(node) == Some(node),
                is_learner: !self.is_voter(node),
                is_behind: !machine.disk.is_current(),
            }),
            members: self
                .serves(node)
                .then(|| self.nodes().map(|node| self.member(node)).collect()),
        }
    }
}

impl Member {
    pub fn listed(self, node: usize) -> model::Member {
        model::Member {
            id: member_id(node),
            name: self.has_started.then(|| name_of(node)),
            peers: self.peers.list(),
            clients: self.clients.list(),
            is_learner: self.is_learner,
        }
    }
}

impl Showing {
    pub fn live(&self) -> Live {
        let index = |status: Status| if status.is_behind { 0 } else { 1000 };
        let status = self.status.map(|status| RaftStatus {
            member: member_id(self.node),
            leader: if status.leads { member_id(self.node) } else { MemberId(0) },
            is_learner: status.is_learner,
            committed: index(status),
            applied: index(status),
            db_bytes: 1 << 20,
        });
        let listed = |(node, member): (usize, &Option<Member>)| member.map(|own| own.listed(node));
        let members =
            self.members.as_ref().map(|all| all.iter().enumerate().filter_map(listed).collect());
        Live {
            release: Release { line: Version::v1(12), patch: 6 },
            temporary: self.running.forces_for_a_moment.then_some(Temporary::ForceNewCluster),
            will_force: self.saved.unwrap_or(self.running).forces_for_a_moment,
            boot: format!("{:?}", self.listens).as_str().into(),
            stage: if self.is_going_down { Stage::GoingDown } else { Stage::Up },
            running: self.running.digest,
            saved: self.saved.map(|config| config.digest),
            addresses: self.running.addresses.list(),
            time_synced: true,
            etcd: model::Etcd {
                service: self.service,
                note: String::new(),
                has_data: self.has_data,
                status,
                members,
            },
        }
    }
}
