//! A connection to a node that has said who it is, and the quick look at its state.

use std::borrow::Borrow;
use std::collections::BTreeSet;
use std::net::IpAddr;

use crate::cluster::{Cluster, Digest, Etcd, Live, NodeId, Service, Stage, Version};
use crate::proto::resources::machine_status;
use crate::talos::{self, Client, Credentials, Error, Target, kind};

#[derive(Clone, Debug)]
pub struct Session {
    pub client: Client,
    pub id: NodeId,
    pub cluster: Cluster,
    pub version: Version,
}

/// A node's configs, as text.
pub(super) struct Configs {
    pub running: Vec<u8>,
    pub saved: Option<Vec<u8>>,
    /// The running config is no longer the one that the node booted with.
    pub changed_since_boot: bool,
}

impl Session {
    pub async fn open(credentials: &Credentials, target: &Target) -> Result<Self, Error> {
        Self::over(Client::connect(credentials, target).await?).await
    }

    pub async fn over(client: Client) -> Result<Self, Error> {
        let (version, identity, cluster) = tokio::try_join!(
            client.version(),
            client.require(kind::IDENTITY, "local"),
            client.get(kind::CLUSTER, "current")
        )?;
        // A config need not give the cluster an ID.
        let cluster = cluster.unwrap_or_default();
        let cluster = Cluster {
            id: cluster.id.as_str().into(),
            name: cluster.name.replace(char::is_control, ""),
        };
        Ok(Self { client, id: identity.node_id.as_str().into(), cluster, version })
    }

    pub async fn live(&self, is_control_plane: bool) -> Result<Live, Error> {
        self.live_with(self.configs(), is_control_plane).await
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
            boot,
            stage,
            running: Digest::of(&configs.running),
            saved: configs.saved.as_ref().map(Digest::of),
            addresses,
            time_synced: clock.is_some_and(|clock| clock.synced || clock.disabled),
            etcd,
        })
    }

    pub(super) async fn configs(&self) -> Result<Configs, Error> {
        let (mut running, mut saved) = (None, None);
        for config in self.client.list(kind::CONFIG).await? {
            match config.id.as_str() {
                "v1alpha1" => running = Some(config),
                "persistent" => saved = Some(config.spec.text),
                _ => {}
            }
        }
        if self.version < Version::v1(10) {
            saved = Some(self.client.config_on_disk().await?);
        }
        let running = running.ok_or(Error::Garbled { call: "MachineConfigs" })?;
        Ok(Configs { changed_since_boot: running.version > 1, running: running.spec.text, saved })
    }

    pub(super) async fn addresses(&self, list: &str) -> Result<BTreeSet<IpAddr>, Error> {
        let listed = self.client.get(kind::NODE_ADDRESSES, list).await?.unwrap_or_default();
        Ok(listed.addresses.iter().filter_map(talos::prefix).map(|net| net.addr()).collect())
    }

    async fn etcd(&self) -> Result<Etcd, Error> {
        let service = self.client.etcd_service().await?;
        let (status, members) = match service.state {
            // A failure here is a fact about etcd, not about the node.
            Service::Running | Service::Healthy => {
                let (status, members) =
                    tokio::join!(self.client.etcd_status(), self.client.etcd_members());
                (status.ok(), members.ok())
            }
            Service::Waiting | Service::Preparing | Service::Ended => (None, None),
        };
        let has_data = status.is_some() || self.client.has_etcd_data().await?;
        Ok(Etcd { service: service.state, note: service.note, has_data, status, members })
    }
}
