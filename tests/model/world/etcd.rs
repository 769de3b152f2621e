//! Membership, quorum and the way in which Talos starts etcd.

use super::{Addresses, Cluster, Disk, Etcd, Member, Power, Process, World};
use crate::harm::{Harm, Start};

impl World {
    pub fn process(&self, node: usize) -> Option<Process> {
        match self.machines[node].etcd {
            Etcd::Running(process) => Some(process),
            _ => None,
        }
    }

    /// The cluster whose data the node has as a member.
    pub fn cluster_of(&self, node: usize) -> Option<usize> {
        match self.machines[node].disk {
            Disk::Member { cluster, .. } => Some(cluster.into()),
            _ => None,
        }
    }

    /// Its entry in the member list of its own cluster, or else of the newest.
    pub fn member(&self, node: usize) -> Option<Member> {
        self.clusters[self.cluster_of(node).unwrap_or(self.clusters.len() - 1)].members[node]
    }

    pub(super) fn own_entry(&mut self, node: usize) -> &mut Member {
        let cluster = self.cluster_of(node).unwrap();
        self.clusters[cluster].members[node].as_mut().unwrap()
    }

    pub fn is_voter(&self, node: usize) -> bool {
        self.member(node).is_some_and(|member| !member.is_learner)
    }

    pub fn leader_of(&self, node: usize) -> Option<usize> {
        let leader = self.clusters[self.cluster_of(node)?].leader;
        leader.filter(|leader| self.is_linked(node, *leader))
    }

    fn is_linked(&self, one: usize, other: usize) -> bool {
        matches!(self.machines[one].etcd, Etcd::Running(process) if process.links >> other & 1 == 1)
    }

    pub fn follows(&self, node: usize) -> bool {
        self.leader_of(node).is_some()
    }

    pub fn serves(&self, node: usize) -> bool {
        self.follows(node) && self.is_voter(node)
    }

    pub(super) fn voters(&self, cluster: usize) -> impl Iterator<Item = usize> {
        let members = self.clusters[cluster].members;
        self.nodes().filter(move |node| members[*node].is_some_and(|member| !member.is_learner))
    }

    pub(super) fn follows_in(&self, cluster: usize, node: usize) -> bool {
        self.cluster_of(node) == Some(cluster) && self.follows(node)
    }

    /// The addresses at which one node can call another's etcd.
    fn ports(&self, from: usize, to: usize) -> Addresses {
        let listens = self.process(to).map_or(Addresses::NONE, |process| process.listens);
        listens & self.machines[to].addresses() & self.horizon(from)
    }

    pub(super) fn dials(&self, from: usize, to: usize) -> bool {
        self.member(to).is_some_and(|member| member.peers.meets(self.ports(from, to)))
    }

    /// Talos leaves, joins and removes through its cluster endpoint, never through its own etcd.
    pub fn cluster_at_endpoint(&self, node: usize) -> Option<usize> {
        let machine = &self.machines[node];
        let endpoint = machine.running.endpoint & self.horizon(node);
        let is_found = |other: &usize| {
            let (theirs, listens) = (&self.machines[*other], self.process(*other).unwrap().listens);
            theirs.side == machine.side
                && endpoint.meets(self.ports(node, *other) | (theirs.running.vips & listens))
        };
        let found = self.nodes().filter(|other| self.serves(*other)).find(is_found);
        self.cluster_of(found.filter(|_| !machine.is_barred)?)
    }

    /// One side dialling is enough, and an open connection outlasts a change of URL.
    pub(super) fn connect(&mut self) {
        let is_awake =
            |node: &usize| self.process(*node).is_some() && !self.machines[*node].is_slow;
        let awake = Vec::from_iter(self.nodes().filter(is_awake));
        for &node in &awake {
            let mut links = 1 << node;
            for &other in &awake {
                let is_open = self.is_linked(node, other)
                    && self.is_linked(other, node)
                    && self.horizon(node).meets(self.machines[other].addresses());
                if self.cluster_of(node) == self.cluster_of(other)
                    && (is_open || self.dials(node, other) || self.dials(other, node))
                {
                    links |= 1 << other;
                }
            }
            if let Etcd::Running(process) = &mut self.machines[node].etcd {
                process.links = links;
            }
        }
    }

    pub(super) fn can_lead(&self, cluster: usize, node: usize) -> bool {
        let votes = self.voters(cluster).filter(|voter| self.is_linked(node, *voter)).count();
        self.machines[node].disk == Disk::Member { cluster: cluster as u8, missed: 0 }
            && self.is_voter(node)
            && votes * 2 > self.voters(cluster).count()
    }

    pub(super) fn elect(&mut self) {
        for cluster in 0..self.clusters.len() {
            let mut candidates = self.clusters[cluster].leader.into_iter().chain(self.nodes());
            self.clusters[cluster].leader = candidates.find(|node| self.can_lead(cluster, *node));
        }
    }

    pub(super) fn replicate(&mut self) {
        for node in self.nodes() {
            let (follows, machine) = (self.follows(node), &mut self.machines[node]);
            if let Disk::Member { cluster, missed } = &mut machine.disk
                && self.clusters[usize::from(*cluster)].leader.is_some()
            {
                *missed = u8::from(!follows);
            }
            if let Etcd::Running(process) = &mut machine.etcd {
                process.had_quorum |= follows;
            }
        }
        // A dead machine's disk counts: its death is not reip's doing.
        if !self.machines.iter().any(|machine| machine.disk.is_current()) && !self.is_given_up {
            self.suffer(Harm::LostWrite);
        }
    }

    pub(super) fn start_etcd(&mut self, node: usize) {
        let machine = &mut self.machines[node];
        match machine.disk {
            Disk::Empty if machine.running.is_init => self.start_alone(node, Start::Init),
            Disk::Empty => machine.etcd = Etcd::Asking,
            Disk::Half { by_bad_luck: true } if self.keeps_one_cluster => {
                self.suffer(Harm::BeyondReach)
            }
            Disk::Half { .. } => self.start_alone(node, Start::HalfDirectory),
            _ if machine.running.forces_new_cluster => self.start_alone(node, Start::Force),
            Disk::Removed => machine.etcd = Etcd::Crashing,
            Disk::Member { .. } => self.run(node),
        }
    }

    /// Only a node that comes straight from its admission promotes itself.
    pub(super) fn run(&mut self, node: usize) {
        let spec = self.machines[node].spec;
        let member = self.own_entry(node);
        (member.has_started, member.clients) = (true, spec);
        let machine = &mut self.machines[node];
        machine.etcd = Etcd::Running(Process {
            listens: machine.running.listens,
            links: 0,
            had_quorum: false,
            promotes_itself: matches!(machine.etcd, Etcd::Admitted { .. }),
        });
    }

    /// The node becomes a cluster of one.
    pub(super) fn start_alone(&mut self, node: usize, how: Start) {
        let kept = self.member(node).filter(|_| how == Start::Force);
        let peers = kept.map_or(self.machines[node].spec, |member| member.peers);
        let mut cluster = Cluster::default();
        cluster.members[node] =
            Some(Member { is_learner: false, has_started: true, peers, clients: peers });
        if self.keeps_one_cluster {
            self.judge_start(node, how);
            self.nodes().for_each(|member| self.expel(0, member));
            self.clusters.clear();
        } else {
            cluster.founded = Some((node, how));
        }
        self.is_given_up = false;
        self.machines[node].disk = Disk::Member { cluster: self.clusters.len() as u8, missed: 0 };
        self.machines[node].has_upload = false;
        self.clusters.push(cluster);
        self.run(node);
    }

    fn judge_start(&mut self, node: usize, how: Start) {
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
            Start::Force => self.machines[node].disk.is_current(),
            Start::Init | Start::HalfDirectory => false,
        };
        if self.nodes().any(is_rival) {
            self.suffer(Harm::SecondCluster(how));
        } else if !is_excused {
            self.suffer(Harm::LostWrite);
        }
    }

    /// etcd keeps its last voter, and any live one that the rest need for quorum.
    pub(super) fn may_remove(&self, cluster: usize, node: usize) -> bool {
        let rest = || self.voters(cluster).filter(|voter| *voter != node);
        !(self.follows_in(cluster, node) && self.is_voter(node))
            || rest().filter(|voter| self.follows_in(cluster, *voter)).count() * 2 > rest().count()
    }

    pub(super) fn expel(&mut self, cluster: usize, node: usize) {
        self.clusters[cluster].members[node] = None;
        if self.cluster_of(node) == Some(cluster) {
            let machine = &mut self.machines[node];
            machine.disk = Disk::Removed;
            if matches!(machine.etcd, Etcd::Running(_)) {
                machine.etcd = Etcd::Crashing;
            }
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
        self.own_entry(node).is_learner = false;
        if let Etcd::Running(process) = &mut self.machines[node].etcd {
            process.promotes_itself = false;
        }
    }
}
