//! What happens without reip.

use super::{Addresses, Config, Disk, Etcd, Member, Power, World};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Boots,
    PowersOff,
    Erases,
    TryEnds,
    /// A joiner first removes any member that has its name.
    RemovesNamesake,
    IsAdmitted,
    StartsAsLearner,
    FailsToStart,
    PromotesItself,
    UpdatesPeerUrl,

    PowerReturns,
    IsLetThrough,
    GivesUpJoining,
    GivesUpPromotion,

    LosesPower,
    Dies,
    FindsAddressTaken(Addresses),
    IsBarred,
}

impl World {
    /// What a node will do by itself within seconds.
    pub fn soon(&self, node: usize) -> Vec<Event> {
        let machine = &self.machines[node];
        match machine.power {
            Power::Booting => vec![Event::Boots],
            Power::ShuttingDown => vec![Event::PowersOff],
            Power::Resetting => vec![Event::Erases],
            Power::Cut | Power::Off | Power::Dead { .. } => Vec::new(),
            Power::Up => {
                let revert = machine.reverts_to.map(|_| Event::TryEnds);
                revert.into_iter().chain(self.etcd_event(node)).collect()
            }
        }
    }

    fn etcd_event(&self, node: usize) -> Option<Event> {
        let machine = &self.machines[node];
        match machine.etcd {
            Etcd::Asking => {
                let cluster = self.cluster_at_endpoint(node)?;
                let members = self.clusters[cluster].members;
                if let Some(namesake) = members[node] {
                    return namesake.has_started.then_some(Event::RemovesNamesake);
                }
                let has_room = members
                    .iter()
                    .flatten()
                    .all(|own| !own.is_learner && !own.peers.meets(machine.spec));
                let is_whole = self.voters(cluster).all(|voter| self.follows_in(cluster, voter));
                (has_room && is_whole).then_some(Event::IsAdmitted)
            }
            Etcd::Admitted { cluster, flags_are_stale, .. } => {
                let answers = |voter| {
                    self.cluster_of(voter) == Some(cluster.into()) && self.dials(node, voter)
                };
                if !flags_are_stale && self.voters(cluster.into()).any(answers) {
                    return Some(Event::StartsAsLearner);
                }
                (machine.disk == Disk::Empty).then_some(Event::FailsToStart)
            }
            Etcd::Running(process) if self.follows(node) => match self.member(node)? {
                Member { is_learner: true, .. } => {
                    let finds_it = self.cluster_at_endpoint(node) == self.cluster_of(node);
                    (process.promotes_itself && finds_it).then_some(Event::PromotesItself)
                }
                Member { peers, .. } => (peers != machine.spec).then_some(Event::UpdatesPeerUrl),
            },
            _ => None,
        }
    }

    /// What may take any time. Talos's long timers run out only in a world that is otherwise quiet.
    pub fn eventually(&self, node: usize, is_quiet: bool) -> Option<Event> {
        let machine = &self.machines[node];
        match (machine.power, machine.etcd) {
            _ if machine.is_barred => Some(Event::IsLetThrough),
            (Power::Cut, _) => Some(Event::PowerReturns),
            (_, Etcd::Asking) if is_quiet => Some(Event::GivesUpJoining),
            (_, Etcd::Running(process)) if is_quiet && process.promotes_itself => {
                Some(Event::GivesUpPromotion)
            }
            _ => None,
        }
    }

    pub fn faults(&self, node: usize, new_address: Addresses) -> Vec<Event> {
        let machine = &self.machines[node];
        let is_free = self.stranger.is_empty()
            && self.machines.iter().all(|machine| !machine.addresses().meets(new_address));
        let is_outside = machine.etcd == Etcd::Asking && self.member(node).is_none();
        let faults = [
            (Event::LosesPower, machine.power != Power::Cut),
            (Event::Dies, true),
            (Event::FindsAddressTaken(new_address), is_free),
            (Event::IsBarred, is_outside && !machine.is_barred),
        ];
        let possible = faults.into_iter().filter(|(_, can)| *can && !machine.is_dead());
        possible.map(|(fault, _)| fault).collect()
    }

    pub fn undergo(&mut self, node: usize, event: Event) {
        if matches!(event, Event::LosesPower | Event::Dies | Event::FindsAddressTaken(_)) {
            self.jinx_joiners();
        }
        let found = self.cluster_at_endpoint(node);
        let machine = &mut self.machines[node];
        match event {
            Event::Boots | Event::PowerReturns => machine.power = Power::Up,
            Event::PowersOff => machine.stop(Power::Off),
            Event::Erases => {
                (machine.disk, machine.has_upload) = (Disk::Empty, false);
                machine.stop(Power::Booting);
            }
            Event::TryEnds => machine.running = machine.reverts_to.take().unwrap(),
            Event::RemovesNamesake => self.expel(found.unwrap(), node),
            Event::IsAdmitted => {
                let (peers, clients) = (machine.spec, Addresses::NONE);
                self.clusters[found.unwrap()].members[node] =
                    Some(Member { is_learner: true, has_started: false, peers, clients });
                let cluster = found.unwrap() as u8;
                machine.etcd =
                    Etcd::Admitted { cluster, flags_are_stale: false, has_bad_luck: false };
            }
            Event::StartsAsLearner => {
                let Etcd::Admitted { cluster, .. } = machine.etcd else { unreachable!() };
                machine.disk = Disk::Member { cluster, missed: 1 };
                self.run(node);
            }
            Event::FailsToStart => {
                let by_bad_luck = matches!(machine.etcd, Etcd::Admitted { has_bad_luck: true, .. });
                machine.disk = Disk::Half { by_bad_luck };
            }
            Event::PromotesItself => self.promote(node),
            Event::UpdatesPeerUrl => {
                self.own_entry(node).peers = self.machines[node].spec;
                self.outdate_flags();
            }
            Event::GivesUpJoining => machine.etcd = Etcd::Ended,
            Event::GivesUpPromotion => {
                if let Etcd::Running(process) = &mut machine.etcd {
                    process.promotes_itself = false;
                }
            }
            Event::LosesPower => machine.stop(Power::Cut),
            Event::Dies => {
                machine.saved = Config::blank();
                machine.stop(Power::Dead { is_fenced: false });
            }
            Event::FindsAddressTaken(address) => self.stranger = address,
            Event::IsBarred => machine.is_barred = true,
            Event::IsLetThrough => machine.is_barred = false,
        }
    }

    /// Marks a joiner that would have started well, had this fault not come first.
    fn jinx_joiners(&mut self) {
        for node in self.nodes() {
            if self.machines[node].disk == Disk::Empty
                && self.etcd_event(node) == Some(Event::StartsAsLearner)
                && let Etcd::Admitted { has_bad_luck, .. } = &mut self.machines[node].etcd
            {
                *has_bad_luck = true;
            }
        }
    }
}
