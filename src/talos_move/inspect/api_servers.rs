//! Keeps a way to Kubernetes while the control planes come and go.

use std::net::SocketAddr;
use std::time::Duration;

use futures::FutureExt;
use futures::future::select_ok;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::endpoint::{self, Silence};
use super::{ControlPlanes, Inspection};
use crate::clients::kube::{self, Error};
use crate::clients::{Computer, talos};
use crate::kubernetes::read::{Access, answering, any_of};
use crate::model::Url;
use crate::talos_move::inventory::Node;
use crate::talos_move::runbook::{Machine, Runbook};

/// If the last server is slower than this, all are asked, that one among them.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct ApiServers {
    nodes: ControlPlanes,
    port: u16,
    last: Mutex<Option<Access>>,
}

impl ApiServers {
    pub fn new(computer: &Computer, book: &Runbook) -> Self {
        Self {
            nodes: ControlPlanes::of(computer, book),
            port: book.kubernetes.as_ref().map_or(kube::PORT, |desired| desired.port),
            last: Mutex::default(),
        }
    }

    /// Through an API server that has just answered.
    pub async fn access(&self) -> Result<Access, Error> {
        let mut last = self.last.lock().await;
        if let Some(access) = last.take()
            && let Ok(Ok(_)) = timeout(PATIENCE, answering(access.client.clone())).await
        {
            return Ok(last.insert(access).clone());
        }
        // The credentials are fetched anew too: they may be short-lived, and name the endpoint.
        let credentials = self.credentials().await?;
        let addresses = self.nodes.machines.iter().flat_map(Machine::addresses);
        let servers = addresses.map(|at| SocketAddr::new(at, self.port));
        let client = any_of(&credentials, servers).await?;
        Ok(last.insert(Access { credentials, client }).clone())
    }

    pub async fn dial(&self, url: &Url) -> Result<(), Silence> {
        endpoint::dial(&self.nodes.computer, &self.credentials().await?, url).await
    }

    /// Needs only Talos.
    pub async fn credentials(&self) -> Result<kube::Credentials, Error> {
        if self.nodes.machines.is_empty() {
            return Err(Error::Unreachable("there is no control plane".into()));
        }
        // That there is no Kubernetes is an answer, which a silent node must not drown.
        let answer = async |machine| {
            let client = self.nodes.dial(machine).await;
            match credentials(&client.map_err(|error| Error::Unreachable(error.to_string()))?).await
            {
                Err(error) if error != Error::Absent => Err(error),
                answer => Ok(answer),
            }
        };
        select_ok(self.nodes.machines.iter().map(|own| answer(own).boxed_local())).await?.0
    }
}

pub async fn connect_to_kubernetes(inspection: &Inspection) -> Result<kube::Client, Error> {
    let nodes = inspection.inventory.nodes.iter();
    through(nodes.filter_map(|node| Some((node, &inspection.sessions.get(&node.id)?.client)))).await
}

pub async fn dial_endpoint(
    computer: &Computer,
    Inspection { inventory, sessions }: &Inspection,
    url: &Url,
) -> Result<(), Silence> {
    let session = inventory.control_planes().find_map(|node| sessions.get(&node.id));
    let session = session.ok_or(Error::Unreachable("there is no control plane".into()))?;
    endpoint::dial(computer, &credentials(&session.client).await?, url).await
}

pub(super) async fn through<'a>(
    nodes: impl Iterator<Item = (&'a Node, &'a talos::Client)>,
) -> Result<kube::Client, Error> {
    let serving: Vec<_> = nodes.filter(|(node, _)| node.live.etcd.is_serving()).collect();
    let (_, talos) = serving.first().ok_or(Error::Unreachable("etcd is down".into()))?;
    let servers = serving.iter();
    let servers =
        servers.map(|(node, _)| SocketAddr::new(node.address, node.config.settings().api_port));
    any_of(&credentials(talos).await?, servers).await
}

async fn credentials(control_plane: &talos::Client) -> Result<kube::Credentials, Error> {
    match control_plane.kubeconfig().await {
        Ok(kubeconfig) => kube::Credentials::parse(&kubeconfig).await,
        Err(error) if error.is_unimplemented() => Err(Error::Absent),
        Err(error) => Err(Error::Unreachable(error.to_string())),
    }
}
