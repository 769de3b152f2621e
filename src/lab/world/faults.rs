//! Makes faults happen, and repairs them.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::stranger::Stranger;
use super::{Machine, World, disk_full};
use crate::lab::host::lowercase;
use crate::lab::net::Barrier;
use crate::lab::node::HeldCall;
use crate::lab::node::etcd::CLIENT_PORT;
use crate::lab::scenario::MAX_NODES;
use crate::lab::scenario::fault::{Fault, Kind, Seconds, Strike};

#[derive(Default)]
pub struct Faults {
    pub strikes: watch::Sender<Vec<Strike>>,
    /// Each fault that is in effect has a task, which repairs it when its token is cancelled.
    active: Mutex<Vec<(CancellationToken, JoinHandle<()>)>>,
    /// How many switch ports have gone to machines that are not the cluster's.
    strangers: AtomicUsize,
}

/// What there is to undo.
enum Effect {
    Hung(HeldCall),
    Off(Arc<Machine>),
    Cut(Arc<Machine>),
    Barriers(Vec<Barrier>),
    Stranger(Stranger),
    DiskFull,
}

impl World {
    /// Returns once the fault has struck or, if it has a trigger, is waiting for it.
    pub async fn arm(self: &Arc<Self>, fault: Fault) -> Result<()> {
        fault.check(&self.env.scenario)?;
        let nth = fault.nth.unwrap_or(NonZeroU32::MIN);
        let interceptor = &self.env.interceptor;
        let trap = fault
            .trigger()
            .map(|(point, call)| interceptor.trap(point, call, fault.to.clone(), nth));
        if trap.is_none() && fault.delay.is_none() {
            return self.strike(&fault, None).await;
        }
        let this = self.clone();
        tokio::spawn(async move {
            let held = match trap {
                Some(trap) => trap.await.ok(),
                None => None,
            };
            this.log_failure(this.strike(&fault, held).await);
        });
        Ok(())
    }

    /// Ends every fault that has struck and can be repaired. Those that wait for a call stay.
    pub async fn repair(&self) {
        let active = std::mem::take(&mut *self.faults.active.lock());
        for (repair, task) in active {
            repair.cancel();
            let _ = task.await;
        }
    }

    async fn strike(self: &Arc<Self>, fault: &Fault, mut held: Option<HeldCall>) -> Result<()> {
        let called = held.as_ref().map(|held| held.node.clone());
        let at = held.as_ref().zip(fault.trigger());
        let at = at.map(|(held, (point, _))| {
            format!("{} {:?} to {}", lowercase(point), held.call, held.node)
        });
        let strike = Strike {
            fault: fault.kind,
            node: fault.node.clone().or(called).filter(|_| fault.kind.hits_a_node()),
            address: fault.address,
            is_late: at.is_some() || fault.delay.is_some(),
            at,
        };
        if let Some(Seconds(delay)) = fault.delay {
            held.take().into_iter().for_each(HeldCall::release);
            tokio::time::sleep(delay).await;
        }

        let effect = self.inject(&strike, &mut held).await;
        held.into_iter().for_each(HeldCall::release);
        if let Some(effect) = effect.with_context(|| format!("{strike} did not happen"))? {
            let (this, repair, lasts) = (self.clone(), CancellationToken::new(), fault.lasts);
            let asked = repair.clone();
            let task = tokio::spawn(async move {
                let limit = lasts.map_or(Duration::MAX, |seconds| seconds.0);
                let _ = tokio::time::timeout(limit, asked.cancelled()).await;
                this.log_failure(this.undo(effect).await);
            });
            self.faults.active.lock().push((repair, task));
        }
        self.env.log.write("lab", format_args!("fault: {strike}"));
        self.faults.strikes.send_modify(|strikes| strikes.push(strike));
        Ok(())
    }

    /// A call that is left in `held` goes on afterwards.
    async fn inject(
        self: &Arc<Self>,
        strike: &Strike,
        held: &mut Option<HeldCall>,
    ) -> Result<Option<Effect>> {
        let machine = || self.machine(strike.node.as_deref().unwrap_or_default()).cloned();
        let address = || strike.address.context("no address");
        let port = || {
            let taken = self.faults.strangers.fetch_add(1, Ordering::SeqCst);
            (MAX_NODES + 1..=u8::MAX).nth(taken).context("the switch has no free port")
        };
        let operator = || self.env.scenario.operator_addresses();
        let raise = async |barriers: Vec<Barrier>| {
            self.raise(&barriers).await.map(|()| Some(Effect::Barriers(barriers)))
        };
        Ok(match strike.fault {
            Kind::LostReply | Kind::TruncatedSnapshot => {
                held.take().map(HeldCall::break_off).and(None)
            }
            Kind::Hang => held.take().map(Effect::Hung),
            Kind::Kill => held.take().and(None),
            Kind::PowerCut => machine()?.power_off().await.then_some(Effect::Off(machine()?)),
            Kind::Death => {
                machine()?.destroy().await;
                None
            }
            Kind::Reboot => machine()?.reboot().map(|_| None)?,
            Kind::Cut => {
                machine()?.set_cut(self, true).await?;
                Some(Effect::Cut(machine()?))
            }
            Kind::Partition => {
                let (machine, friends) = (machine()?.hardware.port, operator().collect());
                raise(vec![Barrier::Isolated { machine, friends }]).await?
            }
            Kind::LeaderChange => {
                self.env.witness.change_leader(machine()?.name()).await?;
                None
            }
            Kind::NoGateway | Kind::NoForwarding => {
                let (gateway, subnet) =
                    (address()?, self.env.scenario.network_around(address()?)?.subnet);
                let gone =
                    (strike.fault == Kind::NoGateway).then_some(Barrier::Gone(gateway.into()));
                raise(gone.into_iter().chain([Barrier::Unrouted(subnet)]).collect()).await?
            }
            Kind::ForeignTalos => {
                Some(Effect::Stranger(Stranger::talos(self, port()?, address()?).await?))
            }
            Kind::PlainHost => {
                Some(Effect::Stranger(Stranger::host(self, port()?, address()?).await?))
            }
            Kind::EtcdPortClosed => {
                let close = |from| Barrier::Closed { from, port: CLIENT_PORT };
                raise(operator().map(close).collect()).await?
            }
            Kind::DiskFull => {
                disk_full::fill(&self.files.work_dir())?;
                Some(Effect::DiskFull)
            }
        })
    }

    async fn undo(self: &Arc<Self>, effect: Effect) -> Result<()> {
        match effect {
            Effect::Hung(call) => call.break_off(),
            Effect::Off(machine) => machine.power_on(self, None).await,
            Effect::Cut(machine) => machine.set_cut(self, false).await?,
            Effect::Barriers(barriers) => self.lower(&barriers).await?,
            Effect::Stranger(stranger) => stranger.leave(self).await?,
            Effect::DiskFull => disk_full::free(&self.files.work_dir())?,
        }
        self.env.log.write("lab", "a fault is repaired");
        Ok(())
    }

    fn log_failure(&self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.env.log.write("lab", format_args!("{error:#}"));
        }
    }
}
