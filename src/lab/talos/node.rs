//! One boot of one machine, as its tasks share it.

use std::fmt::Display;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio_util::sync::CancellationToken;

use super::resources::{self, Store};
use super::{Config, Ending, Provided, State, Version};
use crate::lab::intercept::Passage;
use crate::lab::kubernetes::Programs;
use crate::lab::world::{Machine, World};
use crate::lab::{Call, lock};

#[derive(Clone, Debug)]
pub struct Node(Arc<Boot>);

#[derive(Debug)]
pub struct Boot {
    pub world: Arc<World>,
    pub machine: Arc<Machine>,
    pub provided: Provided,
    pub runtime: tokio::runtime::Handle,
    pub boot_id: String,
    /// How much of etcd's log earlier boots wrote.
    pub etcd_log_start: usize,
    pub resources: Mutex<Store>,
    /// Stops the etcd service.
    pub etcd: Mutex<CancellationToken>,
    /// The timer of a config in try mode.
    pub rollback: Mutex<Option<AbortHandle>>,
    /// The reboot, shutdown or reset in progress.
    pub sequence: Mutex<Option<AbortHandle>>,
    pub ending: watch::Sender<Option<Ending>>,
    state: watch::Sender<State>,
}

impl Deref for Node {
    type Target = Boot;

    fn deref(&self) -> &Boot {
        &self.0
    }
}

impl Node {
    pub fn new(world: Arc<World>, machine: Arc<Machine>, config: Arc<Config>) -> Self {
        let etcd_log = std::fs::metadata(world.journal.etcd_log(&machine.spec.name));
        Self(Arc::new(Boot {
            provided: machine.provided(&world),
            runtime: tokio::runtime::Handle::current(),
            boot_id: uuid(),
            etcd_log_start: etcd_log.map_or(0, |file| file.len() as usize),
            resources: Mutex::default(),
            etcd: Mutex::default(),
            rollback: Mutex::default(),
            sequence: Mutex::default(),
            ending: watch::Sender::new(None),
            state: watch::Sender::new(State::new(config)),
            world,
            machine,
        }))
    }

    pub fn read<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        look(&self.state.borrow())
    }

    pub fn config(&self) -> Arc<Config> {
        self.read(State::config)
    }

    pub fn version(&self) -> Version {
        self.world.scenario.talos
    }

    /// Present if this node runs Kubernetes, which a stranger never does.
    pub fn kubernetes(&self) -> Option<&Programs> {
        self.world.kubernetes.as_ref().filter(|_| self.machine.fixed_at.is_none())
    }

    /// Changes the state, publishes the resources that follow from it and wakes whoever waits.
    pub fn update<T>(&self, change: impl FnOnce(&mut State) -> T) {
        self.state.send_modify(|state| {
            let before = state.status();
            change(state);
            let status = state.status();
            if status != before {
                state.emit("MachineStatusEvent", &status, "");
            }
            lock(&self.resources).replace(resources::derive(self, state));
        });
    }

    pub async fn until(&self, mut holds: impl FnMut(&State) -> bool) {
        self.until_some(|state| holds(state).then_some(())).await;
    }

    pub async fn until_some<T>(&self, mut find: impl FnMut(&State) -> Option<T>) -> T {
        let mut states = self.state.subscribe();
        loop {
            if let Some(found) = find(&states.borrow_and_update()) {
                return found;
            }
            // The sender is in `self`, so this cannot fail.
            let _ = states.changed().await;
        }
    }

    /// Runs `work` on a part of the state, and starts over whenever that part changes.
    pub async fn follow<T: Clone + PartialEq, F: Future>(
        &self,
        input: impl Fn(&State) -> T,
        work: impl Fn(T) -> F,
    ) {
        loop {
            let seen = self.read(&input);
            let changed = || self.until(|state| input(state) != seen);
            let finished = tokio::select! {
                () = changed() => false,
                _ = work(seen.clone()) => true,
            };
            if finished {
                changed().await;
            }
        }
    }

    /// Sleeps for one of Talos's waits.
    pub async fn pause(&self, wait: Duration) {
        tokio::time::sleep(self.world.scaled(wait)).await;
    }

    /// Gives up on `work` after one of Talos's waits.
    pub async fn within<T>(&self, wait: Duration, work: impl Future<Output = T>) -> Option<T> {
        tokio::time::timeout(self.world.scaled(wait), work).await.ok()
    }

    /// Where a path of the node is on the machine's disk.
    pub fn path(&self, path: &str) -> PathBuf {
        self.machine.disk.join(path.trim_start_matches('/'))
    }

    pub fn intercept(&self, call: Call) -> Passage {
        self.log(format_args!("call {call:?}"));
        self.world.interceptor.arrive(&self.machine.spec.name, call)
    }

    pub fn log(&self, what: impl Display) {
        self.world.journal.log(&self.machine.spec.name, what);
    }

    /// Controllers log what goes wrong and carry on.
    pub fn report(&self, outcome: anyhow::Result<()>) {
        if let Err(error) = outcome {
            self.log(format_args!("{error:#}"));
        }
    }
}

pub fn uuid() -> String {
    let digits =
        |count| std::iter::repeat_with(|| fastrand::digit(16)).take(count).collect::<String>();
    [8, 4, 4, 4, 12].map(digits).join("-")
}
