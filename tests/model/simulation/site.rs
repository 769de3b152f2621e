//! The model's world with a clock, data, and the parts of a node that only the program sees.
//!
//! Nothing runs by itself. Whoever looks at the site first lets all happen that was due.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;
use tokio::time::Instant;

use super::data::{Data, Database, Replica};
use super::ledger::{Ledger, serving};
use crate::harm::Start;
use crate::scenario::Scenario;
use crate::world::{Disk, Event, Power, World, name_of};

#[derive(Clone, Debug)]
pub struct Shared(Arc<Mutex<Site>>);

#[derive(derive_more::Debug)]
#[debug("Site")]
pub struct Site {
    pub world: World,
    pub data: Data,
    pub nodes: Vec<Node>,
    pub ledger: Ledger,
    pub pace: Pace,
    pub random: fastrand::Rng,
    /// Every database that has been copied off a node, by serial number.
    pub copies: Vec<Arc<Database>>,
    /// The next call that changes a node takes effect, and its connection breaks.
    pub loses_a_reply: bool,
    /// Counts the calls that have changed a node.
    pub changes: watch::Sender<usize>,
    pub story: Vec<String>,
    pub start: Instant,
    /// When the world last did something unexpected.
    pub disturbed: Option<Instant>,
    /// When it last changed at all.
    pub settled: Instant,
    now: Instant,
    due: Vec<(Instant, usize, Event)>,
    next_write: Instant,
}

#[derive(Clone, Copy, Debug)]
pub struct Pace {
    pub talos: &'static str,
    pub latency: Duration,
    pub boot: Duration,
    /// The longest time between two writes. Without it, clients write only when a story says so.
    pub writes: Option<Duration>,
}

#[derive(Debug, Default)]
pub struct Node {
    /// Counts its boots.
    pub boot: usize,
    pub booted: Option<Instant>,
    pub has_new_config: bool,
    pub meta: BTreeMap<u32, String>,
    pub set_aside: BTreeMap<String, Option<Replica>>,
    /// What containers have put into etcd's folder.
    pub files: Vec<String>,
    pub try_length: Duration,
    /// reip has caused this boot.
    pub was_rebooted: bool,
    pub faults: BTreeSet<Defect>,
    was_up: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Defect {
    AlarmListFails,
    CopyFails,
    CopyIsCutShort,
    MetaIsReadOnly,
}

impl Shared {
    pub fn new(scenario: &Scenario, pace: Pace, seed: u64) -> Self {
        let (world, now) = (World { keeps_one_cluster: false, ..scenario.world() }, Instant::now());
        let mut site = Site {
            nodes: world.nodes().map(|_| Node::default()).collect(),
            world,
            data: Data::default(),
            ledger: Ledger::default(),
            pace,
            random: fastrand::Rng::with_seed(seed),
            copies: Vec::new(),
            loses_a_reply: false,
            changes: watch::Sender::new(0),
            story: Vec::new(),
            start: now,
            disturbed: None,
            settled: now,
            now,
            due: Vec::new(),
            next_write: now,
        };
        site.change(|_| {});
        (0..3).for_each(|_| site.write());
        Self(Arc::new(site.into()))
    }

    pub fn now(&self) -> MutexGuard<'_, Site> {
        let mut site = self.0.lock();
        site.advance(Instant::now());
        site
    }
}

impl Site {
    pub fn tell(&mut self, what: impl Display) {
        let seconds = (self.now - self.start).as_secs();
        self.story.push(format!("{:3}:{:02} {what}", seconds / 60, seconds % 60));
    }

    fn advance(&mut self, until: Instant) {
        loop {
            let event = self.due.iter().min_by_key(|(at, ..)| *at).copied();
            let write = self.pace.writes.filter(|_| event.is_none_or(|it| self.next_write < it.0));
            match (write, event) {
                (Some(pause), _) if self.next_write <= until => {
                    self.now = self.next_write;
                    self.next_write += pause.mul_f32(self.random.f32()) + pause / 10;
                    self.write();
                }
                (None, Some((at, node, event))) if at <= until => {
                    self.now = at;
                    self.due.retain(|own| *own != (at, node, event));
                    self.change(|world| world.undergo(node, event));
                }
                _ => break self.now = until,
            }
        }
    }

    /// Every cluster that has quorum takes a write.
    pub fn write(&mut self) {
        for cluster in Vec::from_iter(serving(&self.world)) {
            self.data.write(&self.world, cluster, self.ledger.writes.len() as u32);
            self.ledger.note_write(&self.world, cluster);
        }
    }

    pub fn change(&mut self, change: impl FnOnce(&mut World)) {
        let known = self.world.clusters.len();
        change(&mut self.world);
        self.world.settle();
        self.settled = self.now;
        self.data.follow(&self.world);
        for cluster in known..self.world.clusters.len() {
            self.note_cluster(cluster);
        }
        self.ledger.count_clusters(&self.world);
        for (node, machine) in self.nodes.iter_mut().zip(&self.world.machines) {
            let is_up = !machine.addresses().is_empty();
            if is_up && !node.was_up {
                (node.boot, node.booted, node.has_new_config) =
                    (node.boot + 1, Some(self.now), false);
            }
            node.was_up = is_up;
        }
        self.schedule();
    }

    fn note_cluster(&mut self, cluster: usize) {
        let (node, how) = self.world.clusters[cluster].founded.unwrap();
        self.tell(format_args!("    {} starts a cluster ({how:?})", name_of(node)));
        let database = &self.data.clusters[cluster].1;
        self.ledger.given_up.retain(|write| !database.has(*write));
        let is_accident = matches!(how, Start::HalfDirectory | Start::Init);
        if is_accident && !self.nodes[node].was_rebooted {
            self.ledger.excused.insert(cluster);
        }
    }

    fn schedule(&mut self) {
        let world = &self.world;
        let of = |node| {
            let gives_up =
                |it: &Event| matches!(it, Event::GivesUpJoining | Event::GivesUpPromotion);
            let events =
                world.soon(node).into_iter().chain(world.eventually(node, true).filter(gives_up));
            events.map(move |event| (node, event))
        };
        let pending = Vec::from_iter(world.nodes().flat_map(of));
        self.due.retain(|(_, node, event)| pending.contains(&(*node, *event)));
        for (node, event) in pending {
            if self.due.iter().all(|(_, own, same)| (*own, *same) != (node, event)) {
                let delay = match event {
                    Event::Boots => self.pace.boot.mul_f32(1.0 + self.random.f32()),
                    Event::TryEnds => self.nodes[node].try_length,
                    Event::GivesUpJoining => Duration::from_mins(30),
                    Event::GivesUpPromotion => Duration::from_mins(10),
                    _ => Duration::from_millis(self.random.u64(200..4000)),
                };
                self.due.push((self.now + delay, node, event));
            }
        }
    }

    /// A second try starts the timer again.
    pub fn restart_try(&mut self, node: usize, length: Duration) {
        self.nodes[node].try_length = length;
        self.due.retain(|(_, own, event)| (*own, *event) != (node, Event::TryEnds));
    }

    pub fn cut_power(&mut self, node: usize) {
        if self.world.process(node).is_some() && self.random.u8(..4) > 0 {
            self.data.crash(node);
        }
        self.nodes[node].was_rebooted = false;
        self.change(|world| world.undergo(node, Event::LosesPower));
    }

    pub fn power_on(&mut self, node: usize) {
        // The flag force-new-cluster acts again if the power fails before anybody could take it out.
        let machine = &self.world.machines[node];
        let founded = self.world.cluster_of(node).and_then(|own| self.world.clusters[own].founded);
        if machine.saved.forces_new_cluster && founded == Some((node, Start::Force)) {
            let dropped = self.data.replicas[node].as_ref().and_then(|own| own.unapplied);
            self.ledger.given_up.extend(dropped);
        }
        if matches!(self.world.machines[node].power, Power::Cut | Power::Off) {
            self.change(|world| world.machines[node].power = Power::Booting);
        }
    }

    /// The world does this, so reip does not answer for writes that only this disk and fenced machines had.
    pub fn erase(&mut self, node: usize, fenced: &BTreeSet<usize>) {
        let own = self.data.replicas[node].clone();
        self.nodes[node].set_aside.clear();
        self.nodes[node].was_rebooted = false;
        self.change(|world| {
            world.machines[node].stop(Power::Booting);
            world.machines[node].disk = Disk::Empty;
        });
        let others = self.data.replicas.iter().enumerate().filter(|(it, _)| !fenced.contains(it));
        let is_elsewhere = |write| others.clone().flat_map(|(_, it)| it).any(|it| it.has(write));
        let was_here = |write| own.as_ref().is_some_and(|own| own.has(write));
        self.ledger.give_up_unless(|write| is_elsewhere(write) || !was_here(write));
    }

    /// After each change that reip makes.
    pub fn audit(&mut self) {
        let aside = self.nodes.iter().flat_map(|node| node.set_aside.values());
        let (disks, copies) = (self.data.replicas.iter().chain(aside).flatten(), &self.copies);
        self.ledger.require("on any disk, nor in any copy", |write| {
            disks.clone().any(|own| own.has(write)) || copies.iter().any(|own| own.has(write))
        });
    }
}
