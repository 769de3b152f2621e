//! The one place that every changing call passes, and where the outside world can hold it or break
//! it.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tonic::Status;

use crate::lab::scenario::fault::{Call, Point};

#[derive(Default)]
pub struct Interceptor {
    arrivals: AtomicU64,
    traps: Mutex<Vec<Trap>>,
}

struct Trap {
    point: Point,
    call: Option<Call>,
    node: Option<String>,
    nth: usize,
    /// Calls that had arrived before the trap was set are not caught.
    first_arrival: u64,
    counted: BTreeSet<u64>,
    held: oneshot::Sender<HeldCall>,
}

/// A call that waits. If this is dropped, it waits until its client is gone.
pub struct HeldCall {
    pub node: String,
    pub call: Call,
    outcome: oneshot::Sender<Result<(), Status>>,
}

impl HeldCall {
    pub fn release(self) {
        let _ = self.outcome.send(Ok(()));
    }

    /// Ends the call where it is, as apid does when it loses the daemon behind it.
    pub fn break_off(self) {
        let _ = self.outcome.send(Err(Status::unavailable("error reading from server: EOF")));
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
    ) -> oneshot::Receiver<HeldCall> {
        let (held, receiver) = oneshot::channel();
        self.traps.lock().push(Trap {
            point,
            call: call.or((point == Point::Midway).then_some(Call::EtcdLeaveCluster)),
            node,
            nth: nth.get() as usize,
            first_arrival: self.arrivals.load(Ordering::SeqCst),
            counted: BTreeSet::new(),
            held,
        });
        receiver
    }

    pub fn arrive(self: &Arc<Self>, node: &str, call: Call) -> PendingCall {
        let arrival = self.arrivals.fetch_add(1, Ordering::SeqCst);
        PendingCall { interceptor: self.clone(), node: node.into(), call, arrival }
    }
}

/// One call on its way through a node.
pub struct PendingCall {
    interceptor: Arc<Interceptor>,
    node: String,
    call: Call,
    arrival: u64,
}

impl PendingCall {
    pub async fn around<T>(&self, effect: impl Future<Output = T>) -> Result<T, Status> {
        self.reach(Point::Before).await?;
        let outcome = effect.await;
        self.reach(Point::After).await?;
        Ok(outcome)
    }

    /// Never returns if the call is held: the server drops it once the client is gone.
    pub async fn reach(&self, point: Point) -> Result<(), Status> {
        while let Some(trap) = self.take_trap(point) {
            let (outcome, decided) = oneshot::channel();
            let call = HeldCall { node: self.node.clone(), call: self.call, outcome };
            if trap.held.send(call).is_ok() {
                let Ok(outcome) = decided.await else { return std::future::pending().await };
                outcome?;
            }
        }
        Ok(())
    }

    fn take_trap(&self, point: Point) -> Option<Trap> {
        let mut traps = self.interceptor.traps.lock();
        traps.retain(|trap| !trap.held.is_closed());
        let matching = traps.iter_mut().position(|trap| {
            trap.point == point
                && trap.first_arrival <= self.arrival
                && trap.call.is_none_or(|call| call == self.call)
                && trap.node.as_ref().is_none_or(|node| *node == self.node)
                && trap.counted.insert(self.arrival)
                && trap.counted.len() == trap.nth
        });
        matching.map(|at| traps.remove(at))
    }
}
