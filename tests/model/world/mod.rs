//! Talos and etcd, as far as a move can tell. Nothing here knows of steps or plans.

mod calls;
mod config;
mod etcd;
mod events;
mod network;
mod showing;

pub use calls::Call;
pub use config::Config;
pub use events::Event;
pub use network::Addresses;
pub use showing::{Showing, index_of, member_id, member_index, name_of};

use crate::harm::{Harm, Start};
use crate::intern::Ref;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct World {
    pub machines: Vec<Machine>,
    /// Every etcd cluster that there has been, oldest first.
    pub clusters: Vec<Cluster>,
    /// For the model check, whose paths end at a second cluster: a new one takes the place of the old.
    pub keeps_one_cluster: bool,
    /// The side of a partition on which reip's computer is, unless it reaches both.
    pub side: Option<u8>,
    pub is_routed: bool,
    /// The addresses to which reip's computer has a route.
    pub in_reach: Addresses,
    /// The machines are yet to be carried to the new network.
    pub awaits_carry: bool,
    pub is_etcd_port_open: bool,
    /// Where a foreign machine answers. It wins against a node that has the same address.
    pub stranger: Addresses,
    /// The operator has agreed to a restore, and so to the loss of the latest writes.
    pub is_given_up: bool,
    pub harm: Option<Harm>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Cluster {
    /// The entry for each machine, whatever that has on its disk now.
    pub members: [Option<Member>; 5],
    /// `None` without quorum.
    pub leader: Option<usize>,
    pub founded: Option<(usize, Start)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Machine {
    pub power: Power,
    pub running: Ref<Config>,
    pub saved: Ref<Config>,
    /// Talos shows the saved config only once one was saved during this boot.
    pub shows_saved: bool,
    /// What a pending try will put back.
    pub reverts_to: Option<Ref<Config>>,
    /// What etcd is to advertise. It outlasts a config that matches no address, but not a boot.
    pub spec: Addresses,
    pub disk: Disk,
    pub has_upload: bool,
    pub etcd: Etcd,
    /// A firewall or a load balancer keeps it from its cluster endpoint.
    pub is_barred: bool,
    /// A worker has no API in a boot until a control plane at its endpoint has signed its certificate.
    pub lacks_certificate: bool,
    /// Machines on different sides of a partition cannot call each other.
    pub side: u8,
    /// Its etcd is still reading its data, and takes no part in raft.
    pub is_slow: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Power {
    Up,
    ShuttingDown,
    Resetting,
    /// It will be up in a while.
    Booting,
    /// It may come back at once, as from an unplanned reboot, or after reip has given up on it.
    Cut,
    /// Until somebody presses the button.
    Off,
    Dead {
        is_fenced: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Disk {
    Empty,
    /// A database without a log, left by a join that failed.
    Half {
        by_bad_luck: bool,
    },
    /// Clients write whenever there is quorum. `missed` counts the acknowledged writes that this
    /// member lacks, and stops at one.
    Member {
        cluster: u8,
        missed: u8,
    },
    /// The data of a member that was removed.
    Removed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Etcd {
    /// For a boot, or for an address to advertise.
    Waiting,
    Asking,
    /// Added as a learner. Its flags are fixed, and it is started with them again and again.
    Admitted {
        cluster: u8,
        flags_are_stale: bool,
        /// A node fault came between its admission and its first start.
        has_bad_luck: bool,
    },
    Running(Process),
    /// It exits at every start.
    Crashing,
    Ended,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Process {
    pub listens: Addresses,
    /// One bit for each machine to which it has a connection.
    pub links: u8,
    /// Until then it answers no client.
    pub had_quorum: bool,
    pub promotes_itself: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Member {
    pub is_learner: bool,
    pub has_started: bool,
    pub peers: Addresses,
    pub clients: Addresses,
}

impl Disk {
    /// It has every write that its cluster has acknowledged.
    pub fn is_current(self) -> bool {
        matches!(self, Self::Member { missed: 0, .. })
    }
}

impl Machine {
    /// A voter or a worker that has just booted.
    pub fn new(config: Ref<Config>) -> Self {
        Self {
            power: Power::Up,
            running: config,
            saved: config,
            shows_saved: false,
            reverts_to: None,
            spec: Addresses::NONE,
            disk: if config.is_worker {
                Disk::Empty
            } else {
                Disk::Member { cluster: 0, missed: 0 }
            },
            lacks_certificate: false,
            has_upload: false,
            etcd: Etcd::Waiting,
            is_barred: false,
            side: 0,
            is_slow: false,
        }
    }

    pub fn is_dead(&self) -> bool {
        matches!(self.power, Power::Dead { .. })
    }

    pub fn addresses(&self) -> Addresses {
        match self.power {
            Power::Up | Power::ShuttingDown | Power::Resetting => self.running.addresses,
            _ => Addresses::NONE,
        }
    }

    /// Ends this boot. Only the disk is left.
    pub fn stop(&mut self, power: Power) {
        *self = Self {
            power,
            running: self.saved,
            shows_saved: false,
            reverts_to: None,
            spec: Addresses::NONE,
            etcd: Etcd::Waiting,
            lacks_certificate: self.saved.is_worker,
            ..*self
        };
    }
}

impl World {
    pub fn nodes(&self) -> std::ops::Range<usize> {
        0..self.machines.len()
    }

    /// The world after a change, and after all that follows from it at once.
    pub fn with(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut world = self.clone();
        change(&mut world);
        world.settle();
        world
    }

    pub fn suffer(&mut self, harm: Harm) {
        self.harm.get_or_insert(harm);
    }

    /// The addresses at which reip finds a node.
    pub fn reached(&self, node: usize) -> Addresses {
        let machine = &self.machines[node];
        if machine.lacks_certificate || self.side.is_some_and(|side| side != machine.side) {
            Addresses::NONE
        } else {
            (machine.addresses() & self.in_reach) - self.stranger
        }
    }

    /// It is dead, or a worker whose only way to a certificate was a machine that has died.
    pub fn is_lost(&self, node: usize) -> bool {
        let machine = &self.machines[node];
        machine.is_dead() || (machine.lacks_certificate && self.machines[0].is_dead())
    }

    fn finds_trustd(&self, node: usize) -> bool {
        let endpoint = self.machines[node].running.endpoint & self.horizon(node);
        self.nodes().any(|other| {
            let own = &self.machines[other];
            let vip = if self.serves(other) { own.running.vips } else { Addresses::NONE };
            !own.running.is_worker && (own.addresses() | vip).meets(endpoint)
        })
    }

    /// The addresses that a node can call.
    pub fn horizon(&self, node: usize) -> Addresses {
        let own = &self.machines[node];
        let near = if self.is_routed { Addresses::ALL } else { own.addresses().subnets() };
        let beyond = self.machines.iter().filter(|other| other.side != own.side);
        beyond.fold(near - self.stranger, |near, other| near - other.addresses())
    }

    pub fn settle(&mut self) {
        let mut held = Addresses::NONE;
        for node in self.nodes() {
            let machine = &mut self.machines[node];
            if machine.power == Power::Up && !machine.running.advertised.is_empty() {
                machine.spec = machine.running.advertised;
                if machine.etcd == Etcd::Waiting {
                    self.start_etcd(node);
                }
            }
            let own = self.machines[node].addresses();
            if held.meets(own) {
                self.suffer(Harm::SharedAddress);
            }
            held = held | own;
        }
        self.connect();
        self.elect();
        self.replicate();
        for node in self.nodes() {
            let is_signed = self.machines[node].lacks_certificate && self.finds_trustd(node);
            self.machines[node].lacks_certificate &= !is_signed;
        }
    }

    /// Unplugs every machine, and takes it and reip's computer to the other network.
    pub fn carry(&mut self, to: Addresses) {
        (self.in_reach, self.awaits_carry) = (to.subnets(), false);
        let living = self.machines.iter_mut().filter(|machine| !machine.is_dead());
        living.for_each(|machine| machine.stop(Power::Cut));
    }
}
