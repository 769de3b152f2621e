//! Everything around the operator: builds a scenario's networks and machines and keeps them going.

mod desk;
mod files;
mod hands;
pub mod journal;
mod machine;
mod mishap;
mod saboteur;
mod stranger;

use std::collections::BTreeMap;
use std::fs;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use ipnet::IpNet;
use tokio::net::UnixListener;

pub use files::{Files, LOGS};
use journal::Journal;
pub use machine::Machine;
use saboteur::Saboteur;

use super::SEED_SIZE;
use super::generate::{self, Secrets};
use super::intercept::Interceptor;
use super::kubernetes::{self, Programs};
use super::lock;
use super::net::{Barrier, Claim, Claims, Device, Namespace, Port, Route, Stack, Switch, gateway};
use super::pki::{Key, Pair, Purpose};
use super::scenario::{Access, Scenario, Site};
use super::talos::{Directory, Founders};
use super::tools::{self, Tools};
use super::twin;
use super::witness::Witness;

/// Seconds on an idle machine, but many labs may be starting at once.
const LONGEST_START: Duration = Duration::from_secs(120);
const TALOS_API: u16 = 50000;
const ETCD_CLIENT_PORT: u16 = 2379;

#[derive(Debug)]
pub struct World {
    pub scenario: Scenario,
    pub tools: Tools,
    /// Present if the scenario has Kubernetes.
    pub kubernetes: Option<Programs>,
    pub journal: Journal,
    pub interceptor: Arc<Interceptor>,
    pub directory: Directory,
    pub witness: Arc<Witness>,
    /// What DNS says.
    pub names: Mutex<BTreeMap<String, IpAddr>>,
    claims: Claims,
    secrets: Secrets,
    files: Files,
    switch: Switch,
    barriers: tokio::sync::Mutex<Vec<Barrier>>,
    operator: Stack,
    /// Where the machines and the operator are.
    site: Mutex<Site>,
}

/// Builds the lab, prints one line once it is healthy, and serves requests until it is killed.
pub fn serve(scenario: Scenario, files: Files) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let secrets = Secrets::new()?;
        let world = Arc::new(World {
            witness: Arc::new(Witness::new(&secrets.etcd)?),
            names: Mutex::new(scenario.outside.names.clone()),
            claims: Claims::default(),
            secrets,
            tools: Tools::find()?,
            kubernetes: scenario.kubernetes.as_ref().map(|_| Programs::find()).transpose()?,
            journal: Journal::open(&files.logs)?,
            interceptor: Arc::default(),
            directory: Directory::default(),
            switch: Switch::new().await?,
            barriers: Default::default(),
            operator: Stack::of_this_thread().await?,
            site: Mutex::new(Site::Old),
            scenario,
            files,
        });
        let _routers = world.build_networks().await?;
        let machines = world.build_machines()?;
        world.found_cluster(&machines).await?;
        world.furnish_kubernetes(&machines).await?;
        world.witness.seed(world.scenario.keys, SEED_SIZE).await?;
        world.raise(&world.standing_barriers(&machines)).await?;
        if let Some(mishap) = &world.scenario.mishap {
            let befallen =
                tokio::time::timeout(LONGEST_START, mishap::befall(&world, &machines, mishap));
            befallen.await.context("etcd kept its quorum through the scenario's mishap")??;
        }
        let saboteur = Saboteur::new(world.clone(), machines);
        for fault in &world.scenario.faults {
            saboteur.arm(fault.clone()).await?;
        }

        let requests = UnixListener::bind(world.files.socket())?;
        // Until now Ctrl-C ended the lab. From here on it is for the command.
        nix::unistd::setsid()?;
        world.journal.log("lab", "ready");
        println!("ready");
        hands::serve(requests, saboteur).await
    })
}

impl World {
    /// How long one of Talos's waits takes here.
    pub fn scaled(&self, wait: Duration) -> Duration {
        wait / self.scenario.time_scale.get()
    }

    pub fn kubernetes_authority(&self) -> &Pair {
        &self.secrets.kubernetes
    }

    /// Records what a machine holds now, and any clash that comes of it.
    pub fn stake(&self, name: &str, claim: Claim) {
        for clash in self.claims.stake(name, claim, *lock(&self.site)) {
            self.journal.log("lab", format_args!("address clash: {clash}"));
        }
    }

    async fn raise(&self, more: &[Barrier]) -> Result<()> {
        // A lab with no barriers does without nft.
        if more.is_empty() {
            return Ok(());
        }
        let mut barriers = self.barriers.lock().await;
        let raised = [&barriers, more].concat();
        self.switch.filter(&raised).await?;
        *barriers = raised;
        Ok(())
    }

    /// What was raised twice stays once.
    async fn lower(&self, fewer: &[Barrier]) -> Result<()> {
        let mut barriers = self.barriers.lock().await;
        for barrier in fewer {
            if let Some(at) = barriers.iter().position(|raised| raised == barrier) {
                barriers.remove(at);
            }
        }
        self.switch.filter(&barriers).await
    }

    /// The firewall between the operator and the machines.
    fn standing_barriers(&self, machines: &[Arc<Machine>]) -> Vec<Barrier> {
        let access = self.scenario.access;
        let mut barriers = Vec::new();
        for from in self.scenario.operator_addresses().filter(|_| access != Access::Everything) {
            barriers.push(Barrier::Closed { from, port: ETCD_CLIENT_PORT });
            for machine in machines {
                let except = match (access, machine.spec.role.runs_etcd()) {
                    (Access::ControlPlaneApi, true) => Some(TALOS_API),
                    (Access::ControlPlaneApi | Access::NoEtcdOrWorkers, false) => None,
                    _ => continue,
                };
                barriers.push(Barrier::Shut { from, to: machine.port, except });
            }
        }
        barriers
    }

    async fn build_networks(&self) -> Result<Vec<Namespace>> {
        let networks = self.scenario.networks.iter().cloned();
        let groups: Vec<Vec<_>> = if self.scenario.routed {
            let (old, new) = networks.partition(|network| network.site == Site::Old);
            vec![old, new]
        } else {
            networks.map(|network| vec![network]).collect()
        };
        let mut routers = Vec::new();
        for (number, group) in (1..=u8::MAX).zip(groups) {
            let port = Port::Router(number);
            routers.push(gateway::start(&self.switch, port, group, &self.scenario).await?);
        }
        for network in &self.scenario.networks {
            let fixtures = [("gateway", Some(network.gateway)), ("operator", network.operator)];
            for (what, address) in fixtures {
                let own = address.map(IpNet::from).into_iter().collect();
                let claim = Claim { fixed_at: Some(network.site), own, ..Claim::default() };
                self.stake(&format!("the {what} in {}", network.subnet), claim);
            }
        }
        self.seat_operator(Site::Old).await?;
        Ok(routers)
    }

    async fn seat_operator(&self, site: Site) -> Result<()> {
        self.switch.plug(Port::Operator, &self.operator).await?;
        self.switch.patch(Port::Operator, Some(site)).await?;
        self.operator.connect().await?;
        for network in self.scenario.networks.iter().filter(|network| network.site == site) {
            if let Some(address) = network.operator {
                let address = IpNet::new(address, network.subnet.prefix_len())?;
                self.operator.add_address(Device::Wire, address).await?;
                // So that what is out of reach times out, as in an office, and does not fail at once.
                self.operator.add_route(Device::Wire, Route::default_via(network.gateway)).await?;
            }
        }
        Ok(())
    }

    fn build_machines(&self) -> Result<Vec<Arc<Machine>>> {
        let secrets = &self.secrets;
        let client = secrets.etcd.issue(Purpose::Client("operator"), Key::ecdsa()?)?;
        fs::write(self.files.talosconfig(), generate::talosconfig(&self.scenario, secrets)?)?;
        fs::write(self.files.mapping(), &self.scenario.mapping)?;
        twin::place_patches(&self.scenario, &self.files.mapping(), secrets)?;
        fs::write(self.files.etcd("ca.crt"), &secrets.etcd.crt)?;
        fs::write(self.files.etcd("client.crt"), &client.crt)?;
        fs::write(self.files.etcd("client.key"), client.key.standard()?)?;
        let build = |(number, node): (u8, &super::scenario::Node)| {
            let config = generate::machine_config(&self.scenario, node, secrets)?;
            self.journal.keep_config(&node.name, "initial", config.as_bytes());
            let machine = Machine::new(self, number, node, &config)
                .with_context(|| format!("the scenario gives {} an invalid config", node.name))?;
            if lock(&machine.saved).as_ref().is_some_and(|config| config.firewall.is_active()) {
                tools::nft()?;
            }
            Ok(Arc::new(machine))
        };
        (1..=u8::MAX).zip(&self.scenario.nodes).map(build).collect()
    }

    async fn furnish_kubernetes(&self, machines: &[Arc<Machine>]) -> Result<()> {
        let Some(wanted) = &self.scenario.kubernetes else { return Ok(()) };
        let mut configs = machines.iter().filter_map(|machine| lock(&machine.saved).clone());
        let config = configs.find(|config| config.role.runs_etcd()).context("no control plane")?;
        fs::write(self.files.kubeconfig(), kubernetes::admin_kubeconfig(&config)?)?;
        kubernetes::furnish(&self.scenario, &config, &wanted.objects).await
    }

    async fn found_cluster(self: &Arc<Self>, machines: &[Arc<Machine>]) -> Result<()> {
        let founders = Founders::among(self, machines)?;
        for machine in machines {
            machine.power_on(self, Some(founders.clone())).await;
        }
        let settle = async {
            for machine in machines {
                let _ = machine.settled.subscribe().wait_for(|settled| *settled).await;
            }
        };
        if tokio::time::timeout(LONGEST_START, settle).await.is_err() {
            bail!("the scenario's cluster did not become healthy:\n{}", self.journal.tail());
        }
        Ok(())
    }
}
