//! The three control planes under test, and ways to wait for them.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use backon::{ConstantBuilder, Retryable};
use tokio::time::{Instant, sleep};

use super::unguarded;
use crate::clients::Computer;
use crate::clients::talos::{ApplyMode, Client, Error};
use crate::config::MachineConfig;
use crate::guard::call;
use crate::model::{
    Digest, Live, Member, MemberId, NodeId, NodeName, Release, Service, Stage, Url,
};
use crate::talos_move::inspect::{Download, DownloadError, Session, Source};
use crate::talos_move::inventory::{self, Inventory};
use crate::talos_move::plan::with_static_address;
use crate::talos_move::runbook::Volume;

const POLL: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
pub struct Patience {
    /// For something that should happen, such as a reboot.
    pub timeout: Duration,
    /// For something that should not.
    pub watch: Duration,
}

impl Patience {
    pub(super) fn retries(self) -> ConstantBuilder {
        let times = self.timeout.div_duration_f64(RETRY) as usize;
        ConstantBuilder::new().with_delay(RETRY).with_max_times(times)
    }
}

#[derive(Debug)]
pub struct Cluster {
    /// It keeps the data throughout. The others find it through their cluster endpoint.
    pub(super) first: Node,
    pub(super) second: Node,
    pub(super) third: Node,
    pub(super) release: Release,
}

#[derive(Debug)]
pub(super) struct Node {
    pub name: NodeName,
    pub address: IpAddr,
    /// What it has between experiments.
    pub config: MachineConfig,
    pub patience: Patience,
    id: NodeId,
    computer: Computer,
}

impl Cluster {
    pub fn of(inventory: &Inventory, computer: &Computer, patience: Patience) -> Result<Self> {
        let mut all = Vec::from_iter(inventory.control_planes());
        all.sort_by_key(|node| node.config.settings().endpoint_address() != Some(node.address));
        let [first, second, third] = all[..] else {
            bail!(
                "the suite needs exactly three control planes, and this cluster has {}",
                all.len()
            );
        };
        ensure!(
            !first.is_container,
            "nodes in containers cannot reboot or be wiped. Use virtual machines"
        );
        let endpoint = SocketAddr::new(first.address, first.config.settings().api_port);
        let endpoint: Url = format!("https://{endpoint}").parse()?;
        let node = |node: &inventory::Node| {
            anyhow::Ok(Node {
                name: node.name.clone(),
                address: node.address,
                config: with_static_address(node)?.moved_to_endpoint(&endpoint)?,
                patience,
                id: node.id.clone(),
                computer: computer.clone(),
            })
        };
        Ok(Self {
            first: node(first)?,
            second: node(second)?,
            third: node(third)?,
            release: first.live.release,
        })
    }

    pub(super) fn others(&self) -> [&Node; 2] {
        [&self.second, &self.third]
    }

    pub(super) async fn members(&self) -> Result<Vec<Member>> {
        self.first.until("list the members", |live| live.etcd.members).await
    }

    pub(super) async fn member(&self, node: &Node) -> Result<Option<Member>> {
        Ok(self
            .members()
            .await?
            .into_iter()
            .find(|member| member.name.as_ref() == Some(&node.name)))
    }

    /// Waits until the node serves as a voter of this cluster, and Talos has noticed.
    pub(super) async fn voter(&self, node: &Node) -> Result<MemberId> {
        let is_ours = |live: Live| {
            let beside_first =
                live.etcd.members?.iter().any(|own| own.name.as_ref() == Some(&self.first.name));
            Some(live.etcd.status?.member)
                .filter(|_| beside_first && live.etcd.service == Service::Healthy)
        };
        node.until("become a healthy voter", is_ours).await
    }

    pub(super) async fn has_peers(&self, node: &Node, wanted: IpAddr) -> Result<()> {
        let wanted = BTreeSet::from([wanted]);
        let is_listed = |own: &Member| own.name.as_ref() == Some(&node.name) && own.peers == wanted;
        let what = format!("list {} at {wanted:?}", node.name);
        self.first.until(&what, |live| live.etcd.members?.iter().any(is_listed).then_some(())).await
    }

    /// The call may reach the very member that it removes, which then stops before it replies. And
    /// etcd lets a member go only once the others have been connected for five seconds.
    pub(super) async fn remove(&self, member: MemberId) -> Result<()> {
        let attempt = async || {
            let reply =
                self.first.client().await?.remove_member(unguarded(call::Remove(member))).await;
            let is_listed = self.members().await?.iter().any(|own| own.id == member);
            if is_listed { Ok(reply?) } else { anyhow::Ok(()) }
        };
        attempt.retry(self.first.patience.retries()).await
    }

    /// Brings back three healthy members with their usual configs, by wiping whichever is not one.
    pub(super) async fn heal(&self) -> Result<()> {
        self.first.settle().await?;
        self.voter(&self.first).await?;
        for node in self.others() {
            let (live, member) = (node.up().await?, self.member(node).await?);
            if member.as_ref().is_some_and(|own| !own.is_learner) && live.etcd.has_data {
                node.settle().await?;
            } else {
                if let Some(member) = member {
                    self.remove(member.id).await?;
                }
                node.wipe(&node.config).await?;
            }
            self.voter(node).await?;
            self.has_peers(node, node.address).await?;
        }
        Ok(())
    }
}

impl Node {
    /// A new connection each time, since the node may have rebooted.
    pub async fn session(&self) -> Result<Session> {
        let session = Session::open(&self.computer, &self.address.into()).await?;
        ensure!(session.id == self.id, "another machine answers at {}", self.address);
        Ok(session)
    }

    pub async fn client(&self) -> Result<Client> {
        Ok(self.session().await?.client)
    }

    async fn look(&self) -> Result<Live> {
        let live = self.session().await?.live(true).await?;
        ensure!(live.stage == Stage::Up, "it is going down");
        Ok(live)
    }

    pub async fn up(&self) -> Result<Live> {
        self.until("answer", Some).await
    }

    /// `what` reads after "did not".
    pub async fn until<T>(&self, what: &str, wanted: impl Fn(Live) -> Option<T>) -> Result<T> {
        let end = Instant::now() + self.patience.timeout;
        loop {
            let last = match self.look().await {
                Ok(live) => match wanted(live.clone()) {
                    Some(found) => return Ok(found),
                    None => format!("etcd says {:?}", live.etcd.note),
                },
                Err(error) => format!("{error:#}"),
            };
            ensure!(
                Instant::now() < end,
                "{} did not {what} within {:?} ({last})",
                self.name,
                self.patience.timeout
            );
            sleep(POLL).await;
        }
    }

    /// Gives Talos the time to do what it is expected not to.
    pub async fn later(&self) -> Result<Live> {
        sleep(self.patience.watch).await;
        self.up().await
    }

    pub async fn apply(&self, config: &MachineConfig, mode: ApplyMode) -> Result<()> {
        Ok(self.client().await?.apply(unguarded(call::Apply(config.clone())), mode).await?)
    }

    async fn settle(&self) -> Result<()> {
        let (live, usual) = (self.up().await?, Digest::of(self.config.text()));
        if live.running == usual && !live.is_pending() {
            Ok(())
        } else {
            self.apply(&self.config, ApplyMode::Live).await
        }
    }

    pub async fn reboot(&self, config: &MachineConfig) -> Result<Live> {
        self.restart(config, async |client| {
            client.reboot(unguarded(call::Reboot(config.clone()))).await
        })
        .await
    }

    /// Boots with nothing for etcd to advertise.
    pub async fn hold(&self) -> Result<Live> {
        self.reboot(&self.held()?).await
    }

    pub fn held(&self) -> Result<MachineConfig> {
        Ok(self.config.with_etcd_stopped()?)
    }

    pub async fn wipe(&self, config: &MachineConfig) -> Result<Live> {
        let volume = if config.settings().etcd_volume { Volume::Etcd } else { Volume::Ephemeral };
        self.restart(config, async |client| {
            client.wipe(unguarded(call::Wipe), volume.label()).await
        })
        .await
    }

    async fn restart(
        &self,
        config: &MachineConfig,
        call: impl AsyncFn(Client) -> Result<(), Error>,
    ) -> Result<Live> {
        let boot = self.up().await?.boot;
        self.apply(config, ApplyMode::Staged).await?;
        call(self.client().await?).await?;
        self.until("come back from a reboot", |live| {
            (live.boot != boot && live.time_synced).then_some(live)
        })
        .await
    }

    pub async fn download(&self, source: Source) -> Result<Download> {
        let client = self.client().await?;
        let fetch =
            async || Download::fetch(&client, source, tempfile::NamedTempFile::new()?).await;
        // etcd may write to its file while that is being read.
        let is_torn = |error: &DownloadError| {
            source == Source::RawFile && matches!(error, DownloadError::Damaged(_))
        };
        Ok(fetch.retry(ConstantBuilder::new().with_max_times(4)).when(is_torn).await?)
    }
}
