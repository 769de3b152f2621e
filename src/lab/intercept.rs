//! The one place that every changing call passes, and where the outside world can get in its way.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tonic::Status;

use super::lock;

/// The calls that change something, and the snapshot, under their gRPC names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[value(rename_all = "verbatim")]
pub enum Call {
    #[value(alias = "apply")]
    #[serde(alias = "apply")]
    ApplyConfiguration,
    #[value(alias = "forfeit")]
    #[serde(alias = "forfeit")]
    EtcdForfeitLeadership,
    #[value(alias = "leave")]
    #[serde(alias = "leave")]
    EtcdLeaveCluster,
    #[value(alias = "RemoveMember")]
    #[serde(alias = "RemoveMember")]
    EtcdRemoveMemberByID,
    #[value(alias = "snapshot")]
    #[serde(alias = "snapshot")]
    EtcdSnapshot,
    #[value(alias = "recover")]
    #[serde(alias = "recover")]
    EtcdRecover,
    #[serde(alias = "bootstrap")]
    Bootstrap,
    #[serde(alias = "reboot")]
    Reboot,
    #[serde(alias = "shutdown")]
    Shutdown,
    #[serde(alias = "reset")]
    Reset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Point {
    /// Before the call takes effect
    Before,
    /// In a Leave, between removing the member and deleting its data; or within a snapshot
    Midway,
    /// After the call took effect, before the reply
    After,
}

impl Point {
    pub fn check(self, call: Option<Call>) -> anyhow::Result<()> {
        let has_midway = matches!(call, None | Some(Call::EtcdLeaveCluster | Call::EtcdSnapshot));
        anyhow::ensure!(
            self != Self::Midway || has_midway,
            "only EtcdLeaveCluster and EtcdSnapshot have a midway"
        );
        Ok(())
    }
}

#[derive(Debug, Default)]
pub struct Interceptor {
    arrivals: AtomicU64,
    traps: Mutex<Vec<Trap>>,
}

#[derive(Debug)]
struct Trap {
    point: Point,
    call: Option<Call>,
    node: Option<String>,
    nth: usize,
    /// Calls already under way when the trap was set go free.
    first_arrival: u64,
    counted: BTreeSet<u64>,
    caught: oneshot::Sender<Caught>,
}

/// A call that waits. If this is dropped, it waits until its client is gone.
#[derive(Debug)]
pub struct Caught {
    pub node: String,
    pub call: Call,
    fate: oneshot::Sender<Result<(), Status>>,
}

impl Caught {
    pub fn release(self) {
        let _ = self.fate.send(Ok(()));
    }

    /// Ends the call where it is, as apid does when it loses the daemon behind it.
    pub fn sever(self) {
        let _ = self.fate.send(Err(Status::unavailable("error reading from server: EOF")));
    }
}

impl Interceptor {
    /// Sets a trap for one call. Dropping the receiver disarms it. Midway means a Leave, unless
    /// another call is named.
    pub fn trap(
        &self,
        point: Point,
        call: Option<Call>,
        node: Option<String>,
        nth: NonZeroU32,
    ) -> oneshot::Receiver<Caught> {
        let (caught, receiver) = oneshot::channel();
        lock(&self.traps).push(Trap {
            point,
            call: call.or((point == Point::Midway).then_some(Call::EtcdLeaveCluster)),
            node,
            nth: nth.get() as usize,
            first_arrival: self.arrivals.load(Ordering::SeqCst),
            counted: BTreeSet::new(),
            caught,
        });
        receiver
    }

    pub fn arrive(self: &Arc<Self>, node: &str, call: Call) -> Passage {
        let arrival = self.arrivals.fetch_add(1, Ordering::SeqCst);
        Passage { interceptor: self.clone(), node: node.into(), call, arrival }
    }
}

/// One call on its way through a node.
#[derive(Debug)]
pub struct Passage {
    interceptor: Arc<Interceptor>,
    node: String,
    call: Call,
    arrival: u64,
}

impl Passage {
    pub async fn around<T>(&self, effect: impl Future<Output = T>) -> Result<T, Status> {
        self.reach(Point::Before).await?;
        let outcome = effect.await;
        self.reach(Point::After).await?;
        Ok(outcome)
    }

    /// Never returns if the call is held: the server drops it once the client is gone.
    pub async fn reach(&self, point: Point) -> Result<(), Status> {
        while let Some(trap) = self.spring(point) {
            let (fate, decided) = oneshot::channel();
            if trap.caught.send(Caught { node: self.node.clone(), call: self.call, fate }).is_ok() {
                let Ok(fate) = decided.await else { return std::future::pending().await };
                fate?;
            }
        }
        Ok(())
    }

    fn spring(&self, point: Point) -> Option<Trap> {
        let mut traps = lock(&self.interceptor.traps);
        traps.retain(|trap| !trap.caught.is_closed());
        let sprung = traps.iter_mut().position(|trap| {
            trap.point == point
                && trap.first_arrival <= self.arrival
                && trap.call.is_none_or(|call| call == self.call)
                && trap.node.as_ref().is_none_or(|node| *node == self.node)
                && trap.counted.insert(self.arrival)
                && trap.counted.len() == trap.nth
        });
        sprung.map(|at| traps.remove(at))
    }
}
