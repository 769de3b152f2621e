//! A Cluster API management cluster: a real API server and real admission webhooks, with emulated
//! controllers. Machines exist only as objects and as lines in the lab's log.

mod admission;
mod crds;
mod ipam;
mod machines;
mod objects;
mod openstack;
mod owners;
mod proxmox;
mod seed;
mod server;
mod span;
mod webhook;

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use objects::{Objects, Snapshot};

use crate::lab::capi::server::{ApiServer, until};
use crate::lab::host::{Files, Log};
use crate::lab::net::Stack;
use crate::lab::scenario::Management;

/// How often the controllers look for changes.
const POLL: Duration = Duration::from_millis(30);
/// How often they act without any, since some things are a matter of time.
const RESYNC: Duration = Duration::from_millis(250);

/// Builds the lab, prints one line once every machine is up, and goes on until it is killed.
pub async fn serve(scenario: &Management, files: &Files) -> Result<()> {
    let _loopback = Stack::of_this_thread().await?;
    let log = Log::open(&files.logs)?;
    fs::write(files.mapping(), &scenario.mapping)?;
    let server = ApiServer::start(files).await?;
    let objects = Objects::new(server.api.clone(), scenario);
    crds::install(&objects).await?;
    admission::install(&server, &objects).await?;
    seed::create(scenario, &objects).await?;

    let (snapshot, neutron, resynced) = (Default::default(), Default::default(), Instant::now());
    let mut controllers = Controllers { objects, log, snapshot, neutron, resynced };
    let all_up =
        async || controllers.round().await.is_ok() && owners::all_ready(&controllers.snapshot);
    until("the scenario's machines are up", all_up)
        .await
        .with_context(|| controllers.log.tail())?;
    controllers.log.announce_ready()?;
    let objects = controllers.objects.clone();
    tokio::join!(objects.watch(), controllers.run());
    Ok(())
}

/// What each controller reads and writes in one round.
#[derive(Clone, Copy)]
struct Round<'a> {
    objects: &'a Objects,
    snapshot: &'a Snapshot,
    log: &'a Log,
}

struct Controllers {
    objects: Objects,
    log: Log,
    snapshot: Snapshot,
    neutron: openstack::Neutron,
    resynced: Instant,
}

impl Controllers {
    async fn run(&mut self) {
        loop {
            if self.objects.has_changes() || self.resynced.elapsed() > RESYNC {
                let _ = self.round().await;
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// Each controller acts once on one snapshot, so each lags behind the others, as real ones do.
    /// A write that fails is tried again in the next round.
    async fn round(&mut self) -> Result<()> {
        self.resynced = Instant::now();
        self.objects.refresh(&mut self.snapshot).await?;
        let (objects, log, snapshot) = (&self.objects, &self.log, &self.snapshot);
        let round = Round { objects, snapshot, log };
        let mut outcomes = vec![
            proxmox::clusters(round).await,
            self.neutron.reconcile(round).await,
            ipam::reconcile(round).await,
            machines::reconcile(round, &self.neutron).await,
        ];
        for owner in owners::all(snapshot) {
            outcomes.push(owners::reconcile(round, owner).await);
        }
        for error in outcomes.into_iter().filter_map(Result::err) {
            log.write("controller", error.to_string().lines().next().unwrap_or_default());
        }
        Ok(())
    }
}
