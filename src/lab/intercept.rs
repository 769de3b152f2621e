//! The one place that every changing call passes, and where the outside world can get in its way.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::lock;

/// The calls that change something, and the snapshot, under their gRPC names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[value(rename_all = "verbatim")]
pub enum Call {
    #[value(alias = "apply")]
    ApplyConfiguration,
    #[value(alias = "forfeit")]
    EtcdForfeitLeadership,
    #[value(alias = "leave")]
    EtcdLeaveCluster,
    #[value(alias = "RemoveMember")]
    EtcdRemoveMemberByID,
    #[value(alias = "snapshot")]
    EtcdSnapshot,
    #[value(alias = "recover")]
    EtcdRecover,
    Bootstrap,
    Reboot,
    Shutdown,
    Reset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Point {
    /// Before the call takes effect, which it then never does
    Before,
    /// In a Leave, between removing the member and deleting its data
    Midway,
    /// After the call took effect, withholding the reply
    After,
}

#[derive(Debug, Default)]
pub struct Interceptor {
    arrivals: AtomicU64,
    holds: Mutex<Vec<Hold>>,
}

#[derive(Debug)]
struct Hold {
    point: Point,
    call: Option<Call>,
    node: Option<String>,
    /// Calls already under way when the hold was armed go free.
    first_arrival: u64,
    caught: oneshot::Sender<(String, Call)>,
}

impl Interceptor {
    /// Arms a hold for one call. Dropping the receiver disarms it.
    pub fn hold(
        &self,
        point: Point,
        call: Option<Call>,
        node: Option<String>,
    ) -> oneshot::Receiver<(String, Call)> {
        let (caught, receiver) = oneshot::channel();
        let first_arrival = self.arrivals.load(Ordering::SeqCst);
        lock(&self.holds).push(Hold { point, call, node, first_arrival, caught });
        receiver
    }

    pub fn arrive<'a>(&'a self, node: &'a str, call: Call) -> Passage<'a> {
        let arrival = self.arrivals.fetch_add(1, Ordering::SeqCst);
        Passage { interceptor: self, node, call, arrival }
    }
}

/// One call on its way through a node.
#[derive(Clone, Copy, Debug)]
pub struct Passage<'a> {
    interceptor: &'a Interceptor,
    node: &'a str,
    call: Call,
    arrival: u64,
}

impl Passage<'_> {
    pub async fn around<T>(self, effect: impl Future<Output = T>) -> T {
        self.reach(Point::Before).await;
        let outcome = effect.await;
        self.reach(Point::After).await;
        outcome
    }

    /// Never returns if the call is held: the server drops it once the client is gone.
    pub async fn reach(self, point: Point) {
        if self.is_caught(point) {
            std::future::pending().await
        }
    }

    fn is_caught(self, point: Point) -> bool {
        let mut holds = lock(&self.interceptor.holds);
        holds.retain(|hold| !hold.caught.is_closed());
        let waiting = holds.iter().position(|hold| {
            hold.point == point
                && hold.first_arrival <= self.arrival
                && hold.call.is_none_or(|call| call == self.call)
                && hold.node.as_ref().is_none_or(|node| node == self.node)
        });
        waiting
            .is_some_and(|at| holds.remove(at).caught.send((self.node.into(), self.call)).is_ok())
    }
}
