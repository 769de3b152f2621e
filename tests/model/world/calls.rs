//! What Talos and etcd do when they are called.

use super::{Addresses, Config, Disk, Etcd, Power, World};
use crate::harm::Start;
use crate::intern::Ref;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Call {
    /// Any call that needs only the node to be up.
    Ping,
    Snapshot,
    Apply(Ref<Config>),
    Stage(Ref<Config>),
    Try(Ref<Config>),
    Confirm(Ref<Config>, Addresses),
    Forfeit,
    Leave,
    /// A Leave that is cancelled between the removal and the deletion.
    HalfLeave,
    Remove(usize),
    Promote(usize),
    Reboot,
    ShutDown,
    Wipe,
    /// It works unless no container can run.
    SetAside {
        works: bool,
    },
    Force,
    UndoForce,
    Reach(usize, Addresses),
    /// The model has only the way through Talos.
    SetPeers,
    Upload,
    Bootstrap,
}

impl World {
    pub fn accepts(&self, node: usize, call: Call) -> bool {
        let machine = &self.machines[node];
        if machine.power != Power::Up {
            return false;
        }
        let found = self.cluster_at_endpoint(node);
        match call {
            Call::Snapshot => self.process(node).is_some_and(|process| process.had_quorum),
            Call::Apply(config) | Call::Try(config) => config.is_init == machine.running.is_init,
            Call::Confirm(config, via) => {
                machine.running == config && self.reached(node).meets(via)
            }
            Call::Forfeit => found.is_some(),
            Call::Leave | Call::HalfLeave => {
                self.serves(node) && found.is_some_and(|cluster| self.may_remove(cluster, node))
            }
            Call::Remove(member) => found.is_some_and(|cluster| self.may_remove(cluster, member)),
            Call::Promote(member) => {
                self.is_etcd_port_open
                    && self.serves(node)
                    && self.follows(member)
                    && !self.is_voter(member)
            }
            Call::Reach(other, at) => {
                (self.horizon(node) & self.machines[other].addresses()).meets(at)
            }
            Call::Bootstrap => machine.disk == Disk::Empty && !machine.spec.is_empty(),
            Call::Ping | Call::Stage(_) | Call::Upload | Call::Force | Call::UndoForce => true,
            Call::SetAside { .. } => true,
            Call::SetPeers => false,
            Call::Reboot | Call::ShutDown | Call::Wipe => true,
        }
    }

    pub fn obey(&mut self, node: usize, call: Call) {
        let (found, own) = (self.cluster_at_endpoint(node), self.cluster_of(node));
        let machine = &mut self.machines[node];
        match call {
            Call::Ping | Call::Snapshot | Call::Reach(..) | Call::SetPeers => {}
            Call::Apply(config) | Call::Confirm(config, _) => {
                machine.running = config;
                self.obey(node, Call::Stage(config));
            }
            // This cancels a pending try, and leaves the tried config running.
            Call::Stage(config) => {
                (machine.saved, machine.shows_saved, machine.reverts_to) = (config, true, None);
            }
            Call::Try(config) => {
                machine.reverts_to = Some(std::mem::replace(&mut machine.running, config));
            }
            Call::Forfeit => {
                let own = own.filter(|_| self.leader_of(node) == Some(node));
                let Some(own) = own else { return };
                let heir = self.nodes().find(|other| *other != node && self.can_lead(own, *other));
                self.clusters[own].leader = heir.or(Some(node));
            }
            // Talos deletes the data also if the endpoint has led to a cluster without this member.
            Call::Leave => {
                self.obey(node, Call::HalfLeave);
                (self.machines[node].disk, self.machines[node].etcd) = (Disk::Empty, Etcd::Ended);
            }
            Call::HalfLeave if found != own => {}
            Call::HalfLeave => self.expel(found.unwrap(), node),
            Call::Remove(member) => self.expel(found.unwrap(), member),
            Call::Promote(member) => self.promote(member),
            Call::Reboot => {
                // At worst it cuts into etcd's first start. A reboot that reip asks for is no bad luck.
                let is_admitted = matches!(machine.etcd, Etcd::Admitted { .. });
                if (is_admitted && machine.disk == Disk::Empty)
                    || matches!(machine.disk, Disk::Half { .. })
                {
                    machine.disk = Disk::Half { by_bad_luck: false };
                }
                machine.stop(Power::Booting);
            }
            Call::ShutDown => (machine.power, machine.etcd) = (Power::ShuttingDown, Etcd::Ended),
            Call::Wipe => (machine.power, machine.etcd) = (Power::Resetting, Etcd::Ended),
            Call::SetAside { works: false } => {}
            Call::SetAside { works: true } => {
                machine.disk = Disk::Empty;
                // An etcd that keeps restarting does so with its old flags.
                if machine.etcd != Etcd::Waiting {
                    self.start_alone(node, Start::HalfDirectory);
                }
            }
            Call::Force => {
                let config = machine.saved.forcing();
                self.obey(node, Call::Stage(config));
            }
            Call::UndoForce => {
                let config = machine.saved.unforced();
                self.obey(node, Call::Stage(config));
            }
            Call::Upload => machine.has_upload = true,
            Call::Bootstrap => self.start_alone(node, Start::Bootstrap),
        }
    }
}
