//! Proves that a run reached its end state and lost nothing.

mod checks;
mod endpoint;
mod evidence;
mod servers;

use super::inspect::Fleet;
use super::runbook::{ConfigStage, Runbook};
use crate::clients::kube;
use crate::config::MachineConfig;
use crate::kubernetes::apply::Connection;
use crate::kubernetes::backups::Backups;
use crate::kubernetes::desired::DesiredState;
use crate::model::check::Outcome;
use crate::model::{Check, NodeName};
use crate::state::Store;

#[derive(Clone, Copy, Debug)]
pub struct Verifier<'a> {
    pub store: &'a Store<Runbook>,
    pub book: &'a Runbook,
    pub fleet: &'a Fleet,
}

impl Verifier<'_> {
    pub async fn all(self) -> Vec<Check> {
        let (nodes, kubernetes) = tokio::join!(self.nodes(), self.kubernetes());
        [nodes, kubernetes].concat()
    }

    /// The checks of the machines and of etcd.
    pub async fn nodes(self) -> Vec<Check> {
        [evidence::gather(self).await.checks(), self.servers().await].concat()
    }

    pub async fn kubernetes(self) -> Vec<Check> {
        let (endpoint, objects) = tokio::join!(self.endpoint(), self.objects());
        [endpoint, objects].concat()
    }

    pub async fn connect(self, desired: &DesiredState) -> Result<Connection<'_>, kube::Error> {
        let (access, addresses) = (self.fleet.kubernetes.access().await?, self.book.addresses());
        Ok(Connection {
            access,
            desired,
            addresses,
            backups: Backups::within(&self.store.folder()),
        })
    }

    async fn objects(self) -> Vec<Check> {
        let Some(desired) = &self.book.kubernetes else {
            let detail = "Nodes, endpoints, certificates, tokens and ranges were not checked: it did not \
                          answer when the plan was made";
            return vec![("Kubernetes works", (Outcome::Unproven, detail.into())).into()];
        };
        let checks = async { self.connect(desired).await?.verify().await };
        checks.await.unwrap_or_else(|error| vec![crate::kubernetes::verify::unanswered(&error)])
    }

    fn config(self, node: &NodeName, stage: ConfigStage) -> Option<MachineConfig> {
        self.store.config(node, *self.book.machines.get(node)?.configs.get(&stage)?).ok()
    }
}
