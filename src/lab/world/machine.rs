//! A machine: what survives a reboot, and its power switch.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use ipnet::IpNet;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::World;
use crate::lab::lock;
use crate::lab::net::{Namespace, Port};
use crate::lab::scenario::{self, Site};
use crate::lab::talos::{self, Config, Console, Ending, Founders, Provided};
use crate::lab::twin::Nic;

/// From power to kernel, before scaling.
const FIRMWARE: Duration = Duration::from_secs(6);
/// Stands for the local volumes that an operator would lose with `/var`.
const VOLUME: &str = "var/local-volume";
const LONGEST_SHUTDOWN: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub struct Machine {
    pub spec: scenario::Node,
    pub port: Port,
    pub nics: Vec<Nic>,
    pub identity: String,
    /// Holds the machine's `var` and `system`.
    pub disk: PathBuf,
    /// The config on the STATE partition, until that is wiped.
    pub saved: Mutex<Option<Arc<Config>>>,
    /// The keys on the META partition.
    pub meta: Mutex<BTreeMap<u8, String>>,
    /// How late Talos answers each call.
    pub delay: Mutex<Duration>,
    /// What DHCP, the boot loader or the platform will hand out at the next boot.
    pub reserved: Mutex<Vec<IpNet>>,
    /// Set while Talos is on its way to switching the machine off.
    pub halting: AtomicBool,
    /// Whether Talos has nothing left to wait for.
    pub settled: watch::Sender<bool>,
    /// Present while Talos runs.
    pub console: watch::Sender<Option<Console>>,
    /// Set for a stranger, whom nobody carries.
    pub fixed_at: Option<Site>,
    is_destroyed: AtomicBool,
    cable: tokio::sync::Mutex<Cable>,
    power: tokio::sync::Mutex<Option<(CancellationToken, JoinHandle<()>)>>,
}

#[derive(Debug, Default)]
struct Cable {
    plugged: bool,
    cut: bool,
}

impl Machine {
    pub fn new(world: &World, number: u8, spec: &scenario::Node, config: &str) -> Result<Self> {
        let port = Port::Machine(number);
        let nics = Nic::all(&spec.ports, port.mac());
        let config = Config::parse(config.as_bytes(), world.scenario.talos, &nics)?;
        let mut reserved = spec.addresses.clone();
        if spec.machine_config.is_some() {
            reserved
                .retain(|net| config.links.all.iter().all(|link| !link.addresses.contains(net)));
        }
        let disk = world.files.disks().join(&spec.name);
        fs::create_dir_all(disk.join("var"))?;
        fs::write(disk.join(VOLUME), "kept\n")?;
        Ok(Self {
            spec: spec.clone(),
            port,
            nics,
            identity: std::iter::repeat_with(fastrand::alphanumeric).take(43).collect(),
            disk,
            meta: Mutex::default(),
            delay: Mutex::default(),
            saved: Mutex::new(Some(Arc::new(config))),
            reserved: Mutex::new(reserved),
            halting: AtomicBool::new(false),
            settled: watch::Sender::new(false),
            console: watch::Sender::new(None),
            fixed_at: None,
            is_destroyed: AtomicBool::new(false),
            cable: Default::default(),
            power: Default::default(),
        })
    }

    pub fn has_lost_its_volume(&self) -> bool {
        !self.disk.join(VOLUME).exists()
    }

    /// What the machine is told by anything but its config, were it to boot now.
    pub fn provided(&self, world: &World) -> Provided {
        let site = *lock(&world.site);
        Provided::new(&world.scenario, &self.spec, &lock(&self.reserved), site, &self.identity)
    }

    /// Does nothing to a running machine. One that is shutting down is let finish first.
    pub async fn power_on(self: &Arc<Self>, world: &Arc<World>, founders: Option<Founders>) {
        let mut power = self.power.lock().await;
        if self.is_destroyed.load(Ordering::SeqCst) {
            return;
        }
        if let Some((_, running)) = power.as_mut().filter(|(_, running)| !running.is_finished()) {
            let halting = self.halting.load(Ordering::SeqCst);
            if !halting || tokio::time::timeout(LONGEST_SHUTDOWN, running).await.is_err() {
                return;
            }
        }
        let cut = CancellationToken::new();
        let running = tokio::spawn(self.clone().run(world.clone(), founders, cut.clone()));
        *power = Some((cut, running));
    }

    /// Says whether it was on, and meant to stay so.
    pub async fn power_off(&self) -> bool {
        let mut power = self.power.lock().await;
        let Some((cut, running)) = power.take() else { return false };
        let was_on = !running.is_finished() && !self.halting.load(Ordering::SeqCst);
        cut.cancel();
        let _ = running.await;
        was_on
    }

    pub async fn destroy(&self) {
        self.is_destroyed.store(true, Ordering::SeqCst);
        self.power_off().await;
    }

    /// Waits for Talos to run, in another boot than `past`.
    pub async fn next_console(&self, past: Option<&Console>) -> Result<Console> {
        let is_new = |now: &Console| past.is_none_or(|past| !past.is_same_boot(now));
        let mut consoles = self.console.subscribe();
        let console = consoles.wait_for(|now| now.as_ref().is_some_and(is_new)).await?;
        console.clone().context("no console")
    }

    pub async fn set_cut(&self, world: &World, cut: bool) -> Result<()> {
        self.cable.lock().await.cut = cut;
        self.repatch(world).await
    }

    /// Makes the switch agree with the site and with `cut`.
    pub async fn repatch(&self, world: &World) -> Result<()> {
        let cable = self.cable.lock().await;
        if cable.plugged {
            let site = self.fixed_at.unwrap_or(*lock(&world.site));
            world.switch.patch(self.port, (!cable.cut).then_some(site)).await?;
        }
        Ok(())
    }

    async fn run(
        self: Arc<Self>,
        world: Arc<World>,
        mut founders: Option<Founders>,
        cut: CancellationToken,
    ) {
        loop {
            self.halting.store(false, Ordering::SeqCst);
            let firmware = tokio::time::sleep(world.scaled(FIRMWARE));
            if founders.is_none() && cut.run_until_cancelled(firmware).await.is_none() {
                break;
            }
            match self.boot(&world, founders.take(), &cut).await {
                Ok(Ending::Reboot) => {}
                Ok(Ending::PowerOff) => break,
                Err(error) => {
                    break world.journal.log(&self.spec.name, format_args!("crashed: {error:#}"));
                }
            }
        }
        world.journal.log(&self.spec.name, "off");
    }

    /// Each boot gets a new namespace, so no address, route, rule or socket carries over.
    async fn boot(
        self: &Arc<Self>,
        world: &Arc<World>,
        founders: Option<Founders>,
        cut: &CancellationToken,
    ) -> Result<Ending> {
        let namespace = Namespace::new(&self.spec.name).await?;
        world.switch.plug(self.port, &namespace.stack).await?;
        self.cable.lock().await.plugged = true;
        self.repatch(world).await?;

        let _post = match self.spec.role.runs_etcd() && self.fixed_at.is_none() {
            true => Some(world.witness.post(&self.spec.name, &namespace.stack).await?),
            false => None,
        };

        let talos = talos::boot(world.clone(), self.clone(), namespace.stack.clone(), founders);
        let ending = cut.run_until_cancelled(namespace.spawn(talos)).await;
        // An orderly end closes its connections. A power cut tells nobody.
        if ending.is_none() {
            self.unplug(world).await?;
        }
        // The kernel takes the cable away with the namespace, in its own time.
        let _alive_until_unplugged = namespace.stack.clone();
        namespace.close().await;
        self.unplug(world).await?;
        self.console.send_replace(None);
        world.claims.release(&self.spec.name);
        self.settled.send_replace(false);
        ending.unwrap_or(Ok(Ok(Ending::PowerOff)))?
    }

    async fn unplug(&self, world: &World) -> Result<()> {
        let mut cable = self.cable.lock().await;
        if std::mem::take(&mut cable.plugged) {
            world.switch.unplug(self.port).await?;
        }
        Ok(())
    }
}
