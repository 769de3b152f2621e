//! Connects a runbook to a real cluster: takes the looks that its steps ask for, and makes the
//! calls that they decide on.

mod claim;
pub mod container;
mod endpoints;
mod kubernetes;
mod loan;
mod permits;
pub(super) mod probes;
mod set_aside;
mod talosconfig;
mod trial;

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::anyhow;
use backon::{ConstantBuilder, Retryable};

pub use self::claim::Claim;
pub use self::permits::Permits;
use super::inspect::Seeds;
use super::inspect::{Download, DownloadError, Fleet, Source};
use super::runbook::{Action, ConfigStage, Decision, Machine, Obstacle, Runbook, Situation, Step};
use super::verify::Verifier;
use crate::clients::talos::{ApplyMode, Client, TRY_TIMEOUT, Talosconfig, kind};
use crate::clients::{Computer, etcd};
use crate::config::MachineConfig;
use crate::engine::{Action as _, Failure, Memory, Obstacle as _, Progress, Verdict, Weight};
use crate::guard::call;
use crate::kubernetes::steps::Readings;
use crate::model::check::Outcome;
use crate::model::{
    BootId, Check, Consent, ETCD_PEER_PORT, NodeName, Temporary, View, advice, count, list,
};
use crate::state::snapshot::Snapshot;
use crate::state::{Driver, Store};

/// Talos replies to an apply before its controllers have changed routes and firewall.
const TAKE_EFFECT: Duration = Duration::from_millis(500);

/// From 1.10 it also replies before the config is on its disk.
const REACH_DISK: Duration = Duration::from_secs(2);

#[derive(derive_more::Debug)]
#[debug("TalosDriver {{ fleet: {fleet:?}, .. }}")]
pub struct TalosDriver<'a> {
    store: &'a Store<Runbook>,
    talosconfig: &'a Talosconfig,
    computer: &'a Computer,
    /// The operator's, which follow the cluster.
    pub kubeconfigs: Vec<PathBuf>,
    /// Where the operator has said that nodes are.
    pub seeds: Seeds,
    claim: &'a Claim,
    /// The longest that the operator wants to wait for anything.
    timeout: Duration,
    report: &'a dyn Fn(Progress),
    book: Runbook,
    consent: Consent,
    pub fleet: Fleet,
}

impl Driver<Runbook> for TalosDriver<'_> {
    async fn decide(&self, step: &Step, memory: &Memory<Action>) -> Verdict<Action, Obstacle> {
        let (mut view, mut readings) = (View::new(), Readings::default());
        let Self { book, consent, .. } = self;
        let memory = &Memory { time_scale: self.computer.time_scale(), ..memory.clone() };
        loop {
            if let Some(rival) = self.claim.rival() {
                return Verdict::Blocked(Obstacle::TakenOver(rival.into()));
            }
            match (Situation { book, consent, memory, view: &view, readings: &readings })
                .decide(step)
            {
                Decision::Verdict(verdict) => return verdict,
                Decision::Look(node) => {
                    let observation = self.fleet.look(&node).await;
                    tracing::trace!(%node, ?observation);
                    Progress::voters(&observation).into_iter().for_each(self.report);
                    view.insert(node, observation);
                }
                Decision::Read(query) => {
                    let read = async {
                        let kubernetes = self.kubernetes().await?;
                        kubernetes.read(query, &mut readings).await.map_err(Failure::transient)
                    };
                    readings.silence = read.await.err().map(|failure| failure.error);
                }
            }
        }
    }

    async fn perform(&self, action: &Action) -> Result<(), Failure> {
        if action.weight() != Weight::Reading {
            self.confirm_claim(None).await?;
        }
        let client = async |node| self.fleet.client(node).await;
        match action {
            Action::Snapshot { node } => self.snapshot(node).await?,
            Action::Apply { node, config } => self.apply(node, *config, ApplyMode::Live).await?,
            Action::Stage { node, config } => self.apply(node, *config, ApplyMode::Staged).await?,
            Action::Try { node, config } => {
                self.apply(node, *config, ApplyMode::Try(TRY_TIMEOUT)).await?
            }
            Action::Confirm { node, config, via } => self.confirm(node, *config, *via).await?,
            Action::CheckGateway { node, gateway } => {
                probes::gateway(&client(node).await?, *gateway).await?
            }
            Action::CheckFree { node, address } => self.check_free(node, *address).await?,
            Action::AwaitWorkers { node, count } => self.await_workers(node, *count).await?,
            Action::CheckTime { node, servers } => self.check_time(node, servers).await?,
            Action::CheckResolver { node, server } => self.check_resolver(node, *server).await?,
            Action::TryNetwork { node, resolver } => self.try_network(node, *resolver).await?,
            Action::TryLinks { node } => self.try_links(node).await?,
            Action::Reconnect { node } => self.reconnect(node).await?,
            Action::CheckEndpoint { endpoint, from } => self.check_endpoint(endpoint, from).await?,
            Action::Prove { node, servers } => self.prove(node, *servers).await?,
            Action::Forfeit { node } => client(node).await?.forfeit_leadership().await?,
            Action::Leave { node } => self.leave(node).await?,
            Action::RebootToJoin { node } => self.reboot_to_join(node).await?,
            Action::ApplyToJoin { node } => self.apply_to_join(node).await?,
            Action::SetAside { node, boot } => self.set_aside(node, boot).await?,
            Action::ProveSetAside { node } => self.prove_set_aside(node).await?,
            Action::Force { node } => {
                let forcing = self.next_config(node).await?.forcing_new_cluster();
                self.send(node, forcing.map_err(Failure::fatal)?, ApplyMode::Staged).await?;
            }
            Action::Undo { node, change: Temporary::ForceNewCluster } => {
                self.send(node, self.next_config(node).await?, ApplyMode::Staged).await?;
            }
            Action::Undo { node, change: Temporary::Pod } => self.undo_pod(node).await?,
            Action::Undo { node, change: Temporary::NetworkCheck { .. } | Temporary::Links } => {
                self.undo_try(node).await?
            }
            Action::AwaitDisk { node, boot } => self.await_disk(node, boot).await?,
            Action::Remove { member, through } => {
                let (client, permit) =
                    (client(through).await?, self.permit(through, call::Remove(*member)));
                // Talos asks at the cluster endpoint, which may be the very member that is lost.
                match etcd::Member::connect(&client).await {
                    Ok(mut etcd) => etcd.remove(permit.await?).await.map_err(Failure::transient)?,
                    Err(_closed) => client.remove_member(permit.await?).await?,
                }
            }
            Action::Promote { member, through } => {
                let promote = async {
                    etcd::Member::connect(&client(through).await?).await?.promote(*member).await
                };
                promote.await.map_err(Failure::transient)?;
            }
            Action::Reboot { node } => {
                client(node).await?.reboot(self.permit_reboot(node).await?).await?
            }
            Action::ShutDown { node } => {
                client(node).await?.shut_down(self.permit_reboot(node).await?).await?
            }
            Action::Wipe { node } => {
                let volume = self.machine(node)?.etcd_volume.label();
                client(node).await?.wipe(self.permit(node, call::Wipe).await?, volume).await?
            }
            Action::SetPeers { member, peers, through } => {
                let urls = peers
                    .iter()
                    .map(|peer| format!("https://{}", SocketAddr::new(*peer, ETCD_PEER_PORT)))
                    .collect();
                let mut etcd = etcd::Member::connect(&client(through).await?)
                    .await
                    .map_err(Failure::transient)?;
                etcd.set_peer_urls(*member, urls).await.map_err(Failure::transient)?;
            }
            Action::Reach { from, node, at } => self.reach(&client(from).await?, node, *at).await?,
            Action::Upload { node } => self.upload(node).await?,
            Action::Bootstrap { node } => {
                client(node)
                    .await?
                    .bootstrap_from_upload(self.permit(node, call::Restore).await?)
                    .await?
            }
            Action::RestartKubelet { node } => {
                client(node).await?.restart_service("kubelet").await?
            }
            Action::Verify => self.verify().await?,
            Action::UpdateTalosconfig => {
                let backup = self.store.backup_path(&self.talosconfig.path);
                (self.report)(Progress::Note {
                    text: talosconfig::update(self.talosconfig, &self.book.moved, &backup),
                });
            }
            Action::Kubernetes(change) => self.change(change).await?,
        }
        Ok(())
    }
}

impl<'a> TalosDriver<'a> {
    pub fn new(
        store: &'a Store<Runbook>,
        talosconfig: &'a Talosconfig,
        computer: &'a Computer,
        claim: &'a Claim,
        timeout: Duration,
        report: &'a dyn Fn(Progress),
    ) -> Self {
        let (book, consent) = (store.state().run.plan.clone(), store.state().consent.clone());
        let fleet = Fleet::new(computer, &book);
        Self {
            store,
            talosconfig,
            computer,
            kubeconfigs: Vec::new(),
            seeds: Seeds::default(),
            claim,
            timeout,
            report,
            book,
            consent,
            fleet,
        }
    }

    /// Makes sure that this run still has the cluster, by the mark on the node that is about to change.
    async fn confirm_claim(&self, changed: Option<&NodeName>) -> Result<(), Failure> {
        let (position, survivor) = (self.store.state().position(), &self.book.survivor);
        let is_member = |node: &&NodeName| self.machine(node).is_ok_and(Machine::is_control_plane);
        // The survivor's mark is the one that outlasts the others.
        let mut clients = Vec::new();
        for node in
            [survivor].into_iter().chain(changed.filter(is_member).filter(|it| *it != survivor))
        {
            clients.extend(self.fleet.client(node).await.ok());
        }
        let outcome = self.claim.confirm(&clients, position).await;
        match self.claim.rival() {
            Some(rival) => Err(Obstacle::TakenOver(rival.into()).into()),
            None => outcome.map_err(Failure::transient),
        }
    }

    /// The config of the node's next boot, without what reip has changed in it for a moment.
    async fn next_config(&self, node: &NodeName) -> Result<MachineConfig, Failure> {
        let configs = self.fleet.session(node).await?.configs().await?;
        parse(configs.saved.unwrap_or(configs.running))
    }

    async fn await_disk(&self, node: &NodeName, boot: &BootId) -> Result<(), Failure> {
        tokio::time::sleep(self.computer.time_scale().shorten(REACH_DISK, 4)).await;
        let is_same_boot =
            self.fleet.look(node).await.live().is_some_and(|live| live.boot == *boot);
        is_same_boot
            .then_some(())
            .ok_or_else(|| Failure::transient(anyhow!("it has gone down meanwhile")))
    }

    fn machine(&self, node: &NodeName) -> Result<&Machine, Failure> {
        self.book
            .machines
            .get(node)
            .ok_or_else(|| Failure::fatal(anyhow!("{node} is not in the plan")))
    }

    fn config(&self, node: &NodeName, stage: ConfigStage) -> Result<MachineConfig, Failure> {
        let digest = self.machine(node)?.configs.get(&stage);
        let digest = digest
            .ok_or_else(|| Failure::from(Obstacle::Unplanned { node: node.clone(), stage }))?;
        self.store.config(node, *digest).map_err(Failure::fatal)
    }

    async fn apply(
        &self,
        node: &NodeName,
        stage: ConfigStage,
        mode: ApplyMode,
    ) -> Result<(), Failure> {
        self.send(node, self.config(node, stage)?, mode).await
    }

    async fn send(
        &self,
        node: &NodeName,
        config: MachineConfig,
        mode: ApplyMode,
    ) -> Result<(), Failure> {
        self.send_config((node, &self.fleet.client(node).await?), config, mode).await
    }

    /// The cluster starts far past any revision that reip has seen, so whatever was watching it is told
    /// that its revision is gone, and lists everything again.
    async fn upload(&self, node: &NodeName) -> Result<(), Failure> {
        let seen = self.store.state().backups.iter().map(|backup| backup.revision).max();
        let snapshot = Snapshot::open(&self.restored_snapshot()?).map_err(Failure::fatal)?;
        let mut copy = self.store.draft().map_err(Failure::fatal)?;
        let bumped =
            snapshot.copy_with_bumped_revision(seen.unwrap_or_default(), copy.as_file_mut());
        bumped.map_err(Failure::fatal)?;
        let file = copy.reopen().map_err(Failure::fatal)?;
        Ok(self.fleet.client(node).await?.upload_snapshot(file).await?)
    }

    async fn snapshot(&self, node: &NodeName) -> Result<(), Failure> {
        let (client, draft) =
            (self.fleet.client(node).await?, self.store.draft().map_err(Failure::fatal)?);
        let copy =
            Download::fetch(&client, Source::Snapshot, draft).await.map_err(
                |error| match error {
                    DownloadError::Talos(error) => error.into(),
                    DownloadError::Damaged(_) => Failure::transient(error),
                    DownloadError::Io(_) => Failure::fatal(error),
                },
            )?;
        let backup = self
            .store
            .keep_snapshot(
                copy.file,
                &copy.snapshot,
                Some(node.clone()),
                copy.taken,
                self.computer.now(),
            )
            .map_err(Failure::fatal)?;
        let path = self.store.folder().join(&backup.file);
        let text = format!("{} holds {}", path.display(), count(backup.keys, "key"));
        self.store.update(|state| state.backups.push(backup)).map_err(Failure::fatal)?;
        (self.report)(Progress::Note { text });
        Ok(())
    }

    /// An open connection survives a firewall that would refuse a new one, so this dials anew.
    async fn confirm(
        &self,
        node: &NodeName,
        stage: ConfigStage,
        via: IpAddr,
    ) -> Result<(), Failure> {
        let (machine, config) = (self.machine(node)?, self.config(node, stage)?);
        let advice = Obstacle::try_reverted(node, machine, stage, via).advice();
        // An answer on an address that the config adds shows by itself that the config is in force.
        if machine.before.iter().any(|net| net.addr() == via) || stage != ConfigStage::BothAddresses
        {
            tokio::time::sleep(TAKE_EFFECT).await;
        }
        let session = self.fleet.dial(machine, via).await;
        let session = session.map_err(|error| Failure::from(error).advising(advice))?;
        if session.id != machine.id {
            return Err(Failure::from(Obstacle::Stranger { node: node.clone(), address: via }));
        }
        // If the try has run out, this connection proves nothing about the config.
        if !machine.is(session.live(false).await?.running, &[stage]) {
            return Err(Failure::transient(anyhow!("the try has ended")));
        }
        self.send_config((node, &session.client), config, ApplyMode::Live).await
    }

    /// Talos has no ping, but a control plane forwards calls, which proves a path there and back.
    async fn reach(&self, from: &Client, node: &NodeName, at: IpAddr) -> Result<(), Failure> {
        let advice = advice!(
            "The old and the new network do not reach each other. Route between them, without NAT, and run \
             `reip resume`; or run `reip rollback` and use --strategy together or scale-down, which need no route."
        );
        let client = from.forwarding_to(at);
        let ask = || client.require(kind::IDENTITY, "local");
        let identity = ask
            .retry(ConstantBuilder::new().with_max_times(1))
            .await
            .map_err(|error| Failure::fatal(error).advising(advice))?;
        if identity.node_id != self.machine(node)?.id.as_str() {
            return Err(Failure::from(Obstacle::Stranger { node: node.clone(), address: at }));
        }
        Ok(())
    }

    fn restored_snapshot(&self) -> Result<PathBuf, Failure> {
        let file = self
            .store
            .state()
            .baselines()
            .next_back()
            .map(|backup| self.store.folder().join(&backup.file));
        file.ok_or_else(|| Failure::fatal(anyhow!("the state file names no snapshot")))
    }

    fn verifier(&self) -> Verifier<'_> {
        Verifier { store: self.store, book: &self.book, fleet: &self.fleet }
    }

    async fn verify(&self) -> Result<(), Failure> {
        let mut checks = self.verifier().nodes().await;
        // With no step for Kubernetes to come, this is the place to say what goes unchecked.
        if self.book.kubernetes.is_none() {
            checks.extend(self.verifier().kubernetes().await);
        }
        self.judge(&checks).map_err(|untrue| {
            Failure::fatal(untrue).advising(advice!(
                "Run `reip resume` to check again. If it still fails, keep the folder beside the state file, which has \
                 the snapshots, and run `reip rescue`."
            ))
        })
    }

    /// Reports the checks, and fails with those that do.
    fn judge(&self, checks: &[Check]) -> anyhow::Result<()> {
        for check in checks {
            (self.report)(Progress::Check(check.clone()));
        }
        let failed = checks.iter().filter(|check| check.outcome == Outcome::Failed);
        let claims: Vec<_> = failed.map(|check| check.claim).collect();
        anyhow::ensure!(claims.is_empty(), "not true: {}", list(claims));
        Ok(())
    }
}

fn parse(config: Vec<u8>) -> Result<MachineConfig, Failure> {
    MachineConfig::parse(String::from_utf8(config).map_err(Failure::fatal)?).map_err(Failure::fatal)
}
