//! Carries out the requests of `reip lab power`, `cut`, `hold` and the rest.

use std::num::NonZeroU32;
use std::sync::Arc;

use anyhow::{Result, ensure};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};

use super::{Machine, Saboteur, World};
use crate::lab::control::{Power, Reply, Request};
use crate::lab::intercept::Caught;
use crate::lab::net::Port;
use crate::lab::scenario::{Site, Source};
use crate::lab::{Call, Point, lock};

pub async fn serve(listener: UnixListener, saboteur: Arc<Saboteur>) -> Result<()> {
    loop {
        let client = BufReader::new(listener.accept().await?.0);
        let mut hands = Hands { world: saboteur.world.clone(), saboteur: saboteur.clone(), client };
        tokio::spawn(async move {
            let outcome = hands.obey().await;
            let reply =
                outcome.map_or_else(|error| Reply::Refused(format!("{error:#}")), |()| Reply::Done);
            let _ = hands.reply(reply).await;
        });
    }
}

struct Hands {
    world: Arc<World>,
    saboteur: Arc<Saboteur>,
    client: BufReader<UnixStream>,
}

impl Hands {
    async fn obey(&mut self) -> Result<()> {
        let mut line = String::new();
        self.client.read_line(&mut line).await?;
        let request = serde_json::from_str(&line)?;
        self.world.journal.log("lab", format_args!("{request:?}"));
        match request {
            Request::Power { state, nodes } => {
                let machines: Result<Vec<_>> =
                    nodes.iter().map(|name| self.machine(name)).collect();
                for machine in machines? {
                    match state {
                        Power::On => machine.power_on(&self.world, None).await,
                        Power::Off => drop(machine.power_off().await),
                    }
                }
                Ok(())
            }
            Request::Cut { node } => self.machine(&node)?.set_cut(&self.world, true).await,
            Request::Heal { node } => self.machine(&node)?.set_cut(&self.world, false).await,
            Request::Slow { node, seconds } => {
                *lock(&self.machine(&node)?.delay) = seconds.0;
                Ok(())
            }
            Request::RestartApi { seconds } => {
                for machine in &self.saboteur.machines {
                    machine.console.borrow().iter().for_each(|on| on.restart_api_server(seconds.0));
                }
                Ok(())
            }
            Request::Carry => self.carry().await,
            Request::Lease { node, address } => {
                let machine = self.machine(&node)?;
                ensure!(machine.spec.source == Source::Dhcp, "{node} has no DHCP reservation");
                let served = self
                    .world
                    .scenario
                    .networks
                    .iter()
                    .any(|net| net.subnet.contains(&address.addr()));
                ensure!(served, "{address} lies in none of the scenario's networks");
                *lock(&machine.reserved) = vec![address];
                Ok(())
            }
            Request::Resolve { name, address } => {
                lock(&self.world.names).insert(name, address);
                Ok(())
            }
            Request::Hold { point, call, node } => self.hold(point, call, node).await,
            Request::Fault(fault) => self.saboteur.arm(fault).await,
            Request::Mend => {
                self.saboteur.mend().await;
                Ok(())
            }
            Request::Strikes => {
                let strikes = serde_json::to_string(&*self.saboteur.strikes.borrow())?;
                self.reply(Reply::Line(strikes)).await
            }
            Request::Watch => self.watch().await,
            Request::Seed { keys, size } => self.world.witness.seed(keys, size).await,
            Request::Audit => {
                let mut audit = self.world.witness.audit(&self.world.claims).await;
                audit.strikes.clone_from(&self.saboteur.strikes.borrow());
                for machine in &self.saboteur.machines {
                    audit
                        .wiped
                        .extend(machine.has_lost_its_volume().then(|| machine.spec.name.clone()));
                    let Some(console) = machine.console.borrow().clone() else { continue };
                    audit.servers.insert(machine.spec.name.clone(), console.servers());
                    if audit.kubernetes.is_none() {
                        audit.kubernetes = console.census().await;
                    }
                }
                self.reply(Reply::Line(serde_json::to_string_pretty(&audit)?)).await
            }
            Request::Writer { state } => {
                match state {
                    Power::On => self.world.witness.start_writing().await,
                    Power::Off => self.world.witness.stop_writing().await,
                }
                Ok(())
            }
        }
    }

    async fn carry(&self) -> Result<()> {
        let world = &self.world;
        let has_new_site = world.scenario.has_new_site();
        ensure!(has_new_site, "this scenario has no network with `site: new` to carry anything to");
        if std::mem::replace(&mut *lock(&world.site), Site::New) == Site::Old {
            for machine in &self.saboteur.machines {
                machine.repatch(world).await?;
            }
            world.switch.unplug(Port::Operator).await?;
            world.seat_operator(Site::New).await?;
        }
        Ok(())
    }

    async fn hold(&mut self, point: Point, call: Option<Call>, node: Option<String>) -> Result<()> {
        node.as_deref().map(|name| self.machine(name)).transpose()?;
        point.check(call)?;
        let caught = self.world.interceptor.trap(point, call, node, NonZeroU32::MIN);
        self.reply(Reply::Line("armed".into())).await?;
        tokio::select! {
            caught = caught => {
                let Caught { node, call, .. } = caught?;
                self.world.journal.log(&node, format_args!("{call:?} is held"));
                self.reply(Reply::Line(format!("{node} {call:?}"))).await
            }
            _gone = self.client.fill_buf() => Ok(()),
        }
    }

    async fn watch(&mut self) -> Result<()> {
        let mut strikes = self.saboteur.strikes.subscribe();
        for next in 0.. {
            let strike =
                serde_json::to_string(&strikes.wait_for(|all| all.len() > next).await?.get(next))?;
            self.reply(Reply::Line(strike)).await?;
        }
        Ok(())
    }

    fn machine(&self, name: &str) -> Result<&Arc<Machine>> {
        self.saboteur.machine(name)
    }

    async fn reply(&mut self, reply: Reply) -> Result<()> {
        let line = serde_json::to_string(&reply)? + "\n";
        Ok(self.client.write_all(line.as_bytes()).await?)
    }
}
