//! Membership, quorum and the way in which Talos starts etcd.

use super::{Addresses, Disk, Etcd, Member, Power, Process, World};
use crate::harm::{Harm, Start};

impl World {
    pub(super) fn process(&self, node: usize) -> Option<Process> {
        match self.machines[node].etcd {
            Etcd::Running(process) => Some(process),
            _ => None,
        }
    }

    fn is_linked(&self, one: usize, other: usize) -> bool {
        matches!(self.machines[one].etcd, Etcd::Running(process) if process.links >> other & 1 == 1)
    }

    pub(super) fn follows(&self, node: usize) -> bool {
        self.leader.is_some_and(|leader| self.is_linked(node, leader))
    }

    pub fn serves(&self, node: usize) -> bool {
        self.follows(node) && self.machines[node].is_voter()
    }

    pub(super) fn voters(&self) -> impl Iterator<Item = usize> {
        self.nodes().filter(|node| self.machines[*node].is_voter())
    }

    /// The addresses at which one node can call another's etcd.
    fn ports(&self, from: usize, to: usize) -> Addresses {
        let listens = self.process(to).map_or(Addresses::NONE, |process| process.listens);
        listens & self.machines[to].addresses() & self.horizon(from)
    }

    pub(super) fn dials(&self, from: usize, to: usize) -> bool {
        self.machines[to].member.is_some_and(|member| member.peers.meets(self.ports(from, to)))
    }

    /// Talos leaves, joins and removes through its cluster endpoint, never through its own etcd.
    pub(super) fn finds_etcd(&self, node: usize) -> bool {
        if self.machines[node].is_barred {
            return false;
        }
        let endpoint = self.machines[node].running.endpoint & self.horizon(node);
        self.nodes().filter(|other| self.serves(*other)).any(|other| {
            let listens = self.process(other).unwrap().listens;
            endpoint.meets(self.ports(node, other) | (self.machines[other].running.vips & listens))
        })
    }

    /// One side dialling is enough, and an open connection outlasts a change of URL.
    pub(super) fn connect(&mut self) {
        let running = Vec::from_iter(self.nodes().filter(|node| self.process(*node).is_some()));
        for &node in &running {
            let mut links = 1 << node;
            for &other in running.iter().filter(|other| **other != node) {
                let is_open = self.is_linked(node, other)
                    && self.is_linked(other, node)
                    && self.horizon(node).meets(self.machines[other].addresses());
                if is_open || self.dials(node, other) || self.dials(other, node) {
                    links |= 1 << other;
                }
            }
            if let Etcd::Running(process) = &mut self.machines[node].etcd {
                process.links = links;
            }
        }
    }

    pub(super) fn can_lead(&self, node: usize) -> bool {
        let votes = self.voters().filter(|voter| self.is_linked(node, *voter)).count();
        self.machines[node].is_voter()
            && self.machines[node].disk == Disk::Member { missed: 0 }
            && votes * 2 > self.voters().count()
    }

    pub(super) fn elect(&mut self) {
        self.leader = self.leader.into_iter().chain(self.nodes()).find(|node| self.can_lead(*node));
    }

    pub(super) fn replicate(&mut self) {
        if self.leader.is_some() {
            for node in self.nodes() {
                let follows = self.follows(node);
                let machine = &mut self.machines[node];
                if let Disk::Member { missed } = &mut machine.disk {
                    *missed = u8::from(!follows);
                }
                if let Etcd::Running(process) = &mut machine.etcd {
                    process.had_quorum |= follows;
                }
            }
        }
        // A dead machine's disk counts: its death is not reip's doing.
        let is_kept =
            self.machines.iter().any(|machine| machine.disk == Disk::Member { missed: 0 });
        if !is_kept && !self.is_given_up {
            self.suffer(Harm::LostWrite);
        }
    }

    pub(super) fn start_etcd(&mut self, node: usize) {
        let machine = &mut self.machines[node];
        match machine.disk {
            Disk::Empty if machine.running.is_init => self.start_alone(node, Start::Init),
            Disk::Empty => machine.etcd = Etcd::Asking,
            Disk::Half { by_bad_luck: true } => self.suffer(Harm::BeyondReach),
            Disk::Half { .. } => self.start_alone(node, Start::HalfDirectory),
            _ if machine.running.forces_new_cluster => self.start_alone(node, Start::Force),
            Disk::Removed => machine.etcd = Etcd::Crashing,
            Disk::Member { .. } => self.run(node),
        }
    }

    /// Only a node that comes straight from its admission promotes itself.
    pub(super) fn run(&mut self, node: usize) {
        let machine = &mut self.machines[node];
        let member = machine.member.as_mut().unwrap();
        (member.has_started, member.clients) = (true, machine.spec);
        machine.etcd = Etcd::Running(Process {
            listens: machine.running.listens,
            links: 0,
            had_quorum: false,
            promotes_itself: matches!(machine.etcd, Etcd::Admitted { .. }),
        });
    }

    /// The node becomes a cluster of one.
    pub(super) fn start_alone(&mut self, node: usize, how: Start) {
        let is_rival = |other: usize| {
            let machine = &self.machines[other];
            // One that has nothing to advertise, now or after a boot, is dropped before it runs again.
            let is_held =
                machine.running.advertised.is_empty() && machine.saved.advertised.is_empty();
            other != node
                && !(how == Start::Force && is_held && machine.etcd == Etcd::Waiting)
                && matches!(machine.disk, Disk::Member { .. })
                && machine.power != Power::Dead { is_fenced: true }
        };
        let is_excused = match how {
            Start::Bootstrap => self.is_given_up && self.machines[node].has_upload,
            Start::Force => self.machines[node].disk == Disk::Member { missed: 0 },
            Start::Init | Start::HalfDirectory => false,
        };
        if self.nodes().any(is_rival) {
            self.suffer(Harm::SecondCluster(how));
        } else if !is_excused {
            self.suffer(Harm::LostWrite);
        }
        let machine = self.machines[node];
        let kept = machine.member.filter(|_| how == Start::Force);
        let peers = kept.map_or(machine.spec, |member| member.peers);
        self.nodes().for_each(|member| self.expel(member));
        self.is_given_up = false;
        self.machines[node].disk = Disk::Member { missed: 0 };
        self.machines[node].has_upload = false;
        self.machines[node].member =
            Some(Member { is_learner: false, has_started: true, peers, clients: peers });
        self.run(node);
    }

    /// etcd keeps its last voter, and any live one that the rest need for quorum.
    pub(super) fn may_remove(&self, node: usize) -> bool {
        let rest = || self.voters().filter(|voter| *voter != node);
        !self.serves(node)
            || rest().filter(|voter| self.follows(*voter)).count() * 2 > rest().count()
    }

    pub(super) fn expel(&mut self, node: usize) {
        let machine = &mut self.machines[node];
        machine.member = None;
        if matches!(machine.disk, Disk::Member { .. }) {
            machine.disk = Disk::Removed;
        }
        if matches!(machine.etcd, Etcd::Running(_)) {
            machine.etcd = Etcd::Crashing;
        }
        self.outdate_flags();
    }

    /// A learner's flags repeat the member list, and etcd refuses them if that has changed.
    pub(super) fn outdate_flags(&mut self) {
        for machine in &mut self.machines {
            if let Etcd::Admitted { flags_are_stale, .. } = &mut machine.etcd {
                *flags_are_stale = true;
            }
        }
    }

    pub(super) fn promote(&mut self, node: usize) {
        let machine = &mut self.machines[node];
        machine.member.as_mut().unwrap().is_learner = false;
        if let Etcd::Running(process) = &mut machine.etcd {
            process.promotes_itself = false;
        }
    }
}
