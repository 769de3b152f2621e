//! A Cluster API management cluster: a real API server and real admission webhooks, with stand-ins
//! for the controllers. Machines exist only as objects and as lines in the lab's log.

mod admission;
mod crds;
mod ipam;
mod machines;
mod objects;
mod openstack;
mod owners;
mod proxmox;
mod scenario;
mod seed;
mod span;

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

pub use scenario::Scenario;

use super::kube::{ApiServer, until};
use super::net::Stack;
use super::world::Files;
use super::world::journal::Journal;
use objects::{Objects, Snapshot};

/// How often the controllers look for news.
const GLANCE: Duration = Duration::from_millis(30);
/// How often they act without any, since some things are a matter of time.
const RESYNC: Duration = Duration::from_millis(250);

/// Builds the lab, prints one line once every machine is up, and goes on until it is killed.
pub fn serve(scenario: &Scenario, files: &Files) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let _loopback = Stack::of_this_thread().await?;
        let journal = Journal::open(&files.logs)?;
        fs::write(files.mapping(), &scenario.mapping)?;
        let server = ApiServer::start(files).await?;
        let objects = Objects::new(server.api.clone(), scenario);
        crds::install(&objects).await?;
        admission::install(&server, &objects).await?;
        seed::create(scenario, &objects).await?;

        let (world, neutron, resynced) = (Default::default(), Default::default(), Instant::now());
        let mut controllers = Controllers { objects, journal, world, neutron, resynced };
        let all_up =
            async || controllers.round().await.is_ok() && owners::all_ready(&controllers.world);
        until("the scenario's machines are up", all_up)
            .await
            .with_context(|| controllers.journal.tail())?;
        // Until now Ctrl-C ended the lab. From here on it is for the command.
        nix::unistd::setsid()?;
        controllers.journal.log("lab", "ready");
        println!("ready");
        let objects = controllers.objects.clone();
        tokio::join!(objects.watch(), controllers.run());
        Ok(())
    })
}

struct Controllers {
    objects: Objects,
    journal: Journal,
    world: Snapshot,
    neutron: openstack::Neutron,
    resynced: Instant,
}

impl Controllers {
    async fn run(&mut self) {
        loop {
            if self.objects.has_news() || self.resynced.elapsed() > RESYNC {
                let _ = self.round().await;
            }
            tokio::time::sleep(GLANCE).await;
        }
    }

    /// Each controller acts once on one snapshot, so each lags behind the others, as real ones do.
    /// A write that fails is tried again in the next round.
    async fn round(&mut self) -> Result<()> {
        self.resynced = Instant::now();
        self.objects.refresh(&mut self.world).await?;
        let (objects, journal, world) = (&self.objects, &self.journal, &self.world);
        let mut outcomes = vec![
            proxmox::clusters(objects, world).await,
            self.neutron.reconcile(objects, world, journal).await,
            ipam::reconcile(objects, world).await,
            machines::reconcile(objects, world, &self.neutron, journal).await,
        ];
        for owner in owners::all(world) {
            outcomes.push(owners::reconcile(objects, world, owner, journal).await);
        }
        for error in outcomes.into_iter().filter_map(Result::err) {
            journal.log("controller", error.to_string().lines().next().unwrap_or_default());
        }
        Ok(())
    }
}
