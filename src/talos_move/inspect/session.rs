//! A connection to a node that has said who it is, and the quick look at its state.

use std::borrow::Borrow;
use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use crate::clients::Computer;
use crate::clients::talos::{self, Build, Client, Error, Target, kind};
use crate::config;
use crate::model::{Cluster, Digest, Etcd, Live, NodeId, Service, Stage, Temporary, Version};
use crate::proto::resources::machine_status;

/// How long etcd gets to answer while Talos calls it healthy, and while it does not.
const HEALTHY_DEADLINE: Duration = Duration::from_secs(30);
const DOUBTFUL_DEADLINE: Duration = Duration::from_secs(8);

#[derive(Clone, Debug)]
pub struct Session {
    pub client: Client,
    pub id: NodeId,
    pub cluster: Cluster,
    pub build: Build,
}

/// A node's configs as text, without what reip has changed in them for a moment.
/// The text holds the cluster's private keys.
#[derive(derive_more::Debug)]
#[debug("Configs {{ .. }}")]
pub struct Configs {
    pub running: Vec<u8>,
    pub saved: Option<Vec<u8>>,
    /// Exactly what it will boot with, such a change included.
    pub next_boot: Vec<u8>,
    pub temporary: Option<Temporary>,
    pub will_force: bool,
    /// The running config is no longer the one that the node booted with.
    pub changed_since_boot: bool,
}

impl Session {
    pub async fn open(computer: &Computer, target: &Target) -> Result<Self, Error> {
        Self::over(Client::connect(computer, target).await?).await
    }

    /// See [`Client::connect_to_worker`].
    pub async fn open_worker(computer: &Computer, target: &Target) -> Result<Self, Error> {
        Self::over(Client::connect_to_worker(computer, target).await?).await
    }

    pub async fn over(client: Client) -> Result<Self, Error> {
        let ask = async {
            let identity = client.require(kind::IDENTITY, "local");
            tokio::try_join!(client.version(), identity, client.get(kind::CLUSTER, "current"))
        };
        let (build, identity, cluster) = client.while_present(ask).await?;
        // A config need not give the cluster an ID.
        let cluster = cluster.unwrap_or_default();
        let cluster = Cluster {
            id: cluster.id.as_str().into(),
            name: cluster.name.replace(char::is_control, ""),
        };
        Ok(Self { client, id: identity.node_id.as_str().into(), cluster, build })
    }

    pub async fn live(&self, is_control_plane: bool) -> Result<Live, Error> {
        self.client.while_present(self.live_with(self.configs(), is_control_plane)).await
    }

    /// For a caller that may have read the configs already.
    pub(super) async fn live_with(
        &self,
        configs: impl Future<Output = Result<impl Borrow<Configs>, Error>>,
        is_control_plane: bool,
    ) -> Result<Live, Error> {
        let client = &self.client;
        let etcd = async { if is_control_plane { self.etcd().await } else { Ok(Etcd::default()) } };
        let (configs, boot, clock, addresses, etcd) = tokio::try_join!(
            configs,
            client.boot_id(),
            client.get(kind::CLOCK, "node"),
            self.addresses("current"),
            etcd
        )?;
        // Read last, so that services found stopped are not mistaken for a lasting state.
        let status = client.require(kind::MACHINE, "machine").await?;
        use machine_status::Stage as Talos;
        let stage = match status.stage() {
            Talos::Rebooting | Talos::ShuttingDown | Talos::Resetting | Talos::Upgrading => {
                Stage::GoingDown
            }
            _ => Stage::Up,
        };
        let configs = configs.borrow();
        Ok(Live {
            release: self.build.release,
            temporary: configs.temporary,
            will_force: configs.will_force,
            boot,
            stage,
            running: Digest::of(&configs.running),
            saved: configs.saved.as_ref().map(Digest::of),
            addresses,
            time_synced: clock.is_some_and(|clock| clock.synced || clock.disabled),
            etcd,
        })
    }

    pub async fn configs(&self) -> Result<Configs, Error> {
        let (mut running, mut saved) = (None, None);
        for config in self.client.list(kind::CONFIG).await? {
            match config.id.as_str() {
                "v1alpha1" => running = Some(config),
                "persistent" => saved = Some(config.spec.text),
                _ => {}
            }
        }
        if self.build.release.line < Version::v1(10) {
            saved = Some(self.client.config_on_disk().await?);
        }
        let running = running.ok_or(Error::Garbled { call: "MachineConfigs" })?;
        let next_boot = saved.as_ref().unwrap_or(&running.spec.text).clone();
        let (changed_since_boot, saved) =
            (running.version > 1, saved.map(config::without_temporary_change));
        let (running, temporary) = config::without_temporary_change(running.spec.text);
        let next_change = saved.as_ref().map_or(temporary, |(_, temporary)| *temporary);
        Ok(Configs {
            running,
            saved: saved.map(|(text, _)| text),
            temporary,
            next_boot,
            will_force: next_change == Some(Temporary::ForceNewCluster),
            changed_since_boot,
        })
    }

    pub(super) async fn addresses(&self, list: &str) -> Result<BTreeSet<IpAddr>, Error> {
        let listed = self.client.get(kind::NODE_ADDRESSES, list).await?.unwrap_or_default();
        Ok(listed.addresses.iter().filter_map(talos::prefix).map(|net| net.addr()).collect())
    }

    async fn etcd(&self) -> Result<Etcd, Error> {
        let service = self.client.etcd_service().await?;
        let (status, members) = match service.state {
            // A failure here says nothing of the node, and only a repeated one says much of etcd.
            Service::Running | Service::Healthy => {
                let is_healthy = service.state == Service::Healthy;
                let doubtful = self.client.computer.time_scale().shorten(DOUBTFUL_DEADLINE, 3);
                let deadline = if is_healthy { HEALTHY_DEADLINE } else { doubtful };
                let (status, members) = tokio::join!(
                    self.client.etcd_status(deadline),
                    self.client.etcd_members(deadline)
                );
                (status.ok(), members.ok())
            }
            Service::Waiting | Service::Preparing | Service::Ended => (None, None),
        };
        let has_data = status.is_some() || self.client.has_etcd_data().await?;
        Ok(Etcd { service: service.state, note: service.note, has_data, status, members })
    }
}
