//! Makes faults happen, and mends them.

use std::num::NonZeroU32;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::stranger::Stranger;
use super::{ETCD_CLIENT_PORT, Machine, World, desk};
use crate::lab::fault::{Fault, Kind, Seconds, Strike};
use crate::lab::intercept::Caught;
use crate::lab::lock;
use crate::lab::net::Barrier;
use crate::lab::scenario::MAX_NODES;

#[derive(Debug)]
pub struct Saboteur {
    pub world: Arc<World>,
    pub machines: Vec<Arc<Machine>>,
    pub strikes: watch::Sender<Vec<Strike>>,
    unmended: Mutex<Vec<(CancellationToken, JoinHandle<()>)>>,
    free_ports: Mutex<RangeInclusive<u8>>,
}

/// What there is to undo.
enum Damage {
    Hung(Caught),
    Off(Arc<Machine>),
    Cut(Arc<Machine>),
    Barriers(Vec<Barrier>),
    Stranger(Stranger),
    DiskFull,
}

impl Saboteur {
    pub fn new(world: Arc<World>, machines: Vec<Arc<Machine>>) -> Arc<Self> {
        Arc::new(Self {
            world,
            machines,
            strikes: watch::Sender::default(),
            unmended: Mutex::default(),
            free_ports: Mutex::new(MAX_NODES + 1..=u8::MAX),
        })
    }

    pub fn machine(&self, name: &str) -> Result<&Arc<Machine>> {
        self.machines.iter().find(|machine| machine.spec.name == name).with_context(|| {
            let names = Vec::from_iter(self.machines.iter().map(|machine| &*machine.spec.name));
            format!("no node is called {name}; this lab has {}", names.join(", "))
        })
    }

    /// Returns once the fault has struck or, if it has a trigger, lies in wait.
    pub async fn arm(self: &Arc<Self>, fault: Fault) -> Result<()> {
        fault.check(&self.world.scenario)?;
        let nth = fault.nth.unwrap_or(NonZeroU32::MIN);
        let interceptor = &self.world.interceptor;
        let trap = fault
            .trigger()
            .map(|(point, call)| interceptor.trap(point, call, fault.to.clone(), nth));
        if trap.is_none() && fault.delay.is_none() {
            return self.strike(&fault, None).await;
        }
        let this = self.clone();
        tokio::spawn(async move {
            let caught = match trap {
                Some(trap) => trap.await.ok(),
                None => None,
            };
            this.complain(this.strike(&fault, caught).await);
        });
        Ok(())
    }

    /// Ends every fault that has struck and can be mended. Those that lie in wait stay.
    pub async fn mend(&self) {
        let unmended = std::mem::take(&mut *lock(&self.unmended));
        for (mend, mended) in unmended {
            mend.cancel();
            let _ = mended.await;
        }
    }

    async fn strike(self: &Arc<Self>, fault: &Fault, mut caught: Option<Caught>) -> Result<()> {
        let called = caught.as_ref().map(|caught| caught.node.clone());
        let at =
            caught.as_ref().zip(fault.trigger()).map(|(Caught { node, call, .. }, (point, _))| {
                format!("{} {call:?} to {node}", format!("{point:?}").to_lowercase())
            });
        let strike = Strike {
            fault: fault.kind,
            node: fault.node.clone().or(called).filter(|_| fault.kind.hits_a_node()),
            address: fault.address,
            is_late: at.is_some() || fault.delay.is_some(),
            at,
        };
        if let Some(Seconds(delay)) = fault.delay {
            caught.take().into_iter().for_each(Caught::release);
            tokio::time::sleep(delay).await;
        }

        let damage = self.inflict(&strike, &mut caught).await;
        caught.into_iter().for_each(Caught::release);
        if let Some(damage) = damage.with_context(|| format!("{strike} did not happen"))? {
            let (this, mend, lasts) = (self.clone(), CancellationToken::new(), fault.lasts);
            let told = mend.clone();
            let mended = tokio::spawn(async move {
                match lasts {
                    Some(Seconds(lasts)) => {
                        drop(tokio::time::timeout(lasts, told.cancelled()).await)
                    }
                    None => told.cancelled().await,
                }
                this.complain(this.repair(damage).await);
            });
            lock(&self.unmended).push((mend, mended));
        }
        self.world.journal.log("lab", format_args!("fault: {strike}"));
        self.strikes.send_modify(|strikes| strikes.push(strike));
        Ok(())
    }

    /// A call that is left in `caught` goes on afterwards.
    async fn inflict(
        &self,
        strike: &Strike,
        caught: &mut Option<Caught>,
    ) -> Result<Option<Damage>> {
        let world = &self.world;
        let machine = || self.machine(strike.node.as_deref().unwrap_or_default()).cloned();
        let address = || strike.address.context("no address");
        let port = || lock(&self.free_ports).next().context("the switch has no free port");
        let operator = || world.scenario.operator_addresses();
        let raise = async |barriers: Vec<Barrier>| {
            world.raise(&barriers).await.map(|()| Some(Damage::Barriers(barriers)))
        };
        Ok(match strike.fault {
            Kind::LostReply | Kind::TruncatedSnapshot => caught.take().map(Caught::sever).and(None),
            Kind::Hang => caught.take().map(Damage::Hung),
            Kind::Kill => caught.take().and(None),
            Kind::PowerCut => machine()?.power_off().await.then_some(Damage::Off(machine()?)),
            Kind::Death => {
                machine()?.destroy().await;
                None
            }
            Kind::Reboot => {
                machine()?.console.borrow().as_ref().context("the machine is off")?.reboot();
                None
            }
            Kind::Cut => {
                machine()?.set_cut(world, true).await?;
                Some(Damage::Cut(machine()?))
            }
            Kind::Partition => {
                raise(vec![Barrier::Isolated {
                    machine: machine()?.port,
                    friends: operator().collect(),
                }])
                .await?
            }
            Kind::LeaderChange => {
                world.witness.change_leader(&machine()?.spec.name).await?;
                None
            }
            Kind::NoGateway | Kind::NoForwarding => {
                let (gateway, subnet) =
                    (address()?, world.scenario.network_around(address()?)?.subnet);
                let gone =
                    (strike.fault == Kind::NoGateway).then_some(Barrier::Gone(gateway.into()));
                raise(gone.into_iter().chain([Barrier::Unrouted { subnet, gateway }]).collect())
                    .await?
            }
            Kind::ForeignTalos => {
                Some(Damage::Stranger(Stranger::talos(world, port()?, address()?).await?))
            }
            Kind::PlainHost => {
                Some(Damage::Stranger(Stranger::host(world, port()?, address()?).await?))
            }
            Kind::EtcdPortClosed => {
                raise(
                    operator()
                        .map(|from| Barrier::Closed { from, port: ETCD_CLIENT_PORT })
                        .collect(),
                )
                .await?
            }
            Kind::DiskFull => {
                desk::fill(&world.files.desk())?;
                Some(Damage::DiskFull)
            }
        })
    }

    async fn repair(&self, damage: Damage) -> Result<()> {
        let world = &self.world;
        match damage {
            Damage::Hung(call) => call.sever(),
            Damage::Off(machine) => machine.power_on(world, None).await,
            Damage::Cut(machine) => machine.set_cut(world, false).await?,
            Damage::Barriers(barriers) => world.lower(&barriers).await?,
            Damage::Stranger(stranger) => stranger.leave(world).await?,
            Damage::DiskFull => desk::free(&world.files.desk())?,
        }
        world.journal.log("lab", "a fault is mended");
        Ok(())
    }

    fn complain(&self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.world.journal.log("lab", format_args!("{error:#}"));
        }
    }
}
