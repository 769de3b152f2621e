//! What someone other than the API's client can do to a running node.

use std::sync::Arc;
use std::time::Duration;

use super::{Config, Node, ServiceId, apply, lock, sequence};
use crate::lab::{Census, Servers};

const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Console(pub(super) Node);

impl std::fmt::Debug for Console {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Console").field(&self.0.boot_id).finish()
    }
}

impl Console {
    pub fn is_same_boot(&self, other: &Self) -> bool {
        self.0.boot_id == other.0.boot_id
    }

    pub fn reboot(&self) {
        let _on_the_node = self.0.runtime.enter();
        sequence::reboot(&self.0, false);
    }

    pub fn restart_api_server(&self, after: Duration) {
        let node = self.0.clone();
        node.update(|state| state.kubernetes.is_api_server_held = true);
        self.0.runtime.spawn(async move {
            tokio::time::sleep(after).await;
            node.update(|state| state.kubernetes.is_api_server_held = false);
        });
    }

    /// Applies a config with new addresses, without a reboot, and waits for their certificate.
    pub async fn readdress(&self, config: Arc<Config>) {
        let node = &self.0;
        let certificate =
            |state: &super::State| state.api_tls.as_ref().map(|tls| Arc::as_ptr(tls).addr());
        let before = node.read(certificate);
        *lock(&node.machine.saved) = Some(config.clone());
        node.update(|state| state.persistent.set(Some(config.clone())));
        apply::activate(node, config).await;
        node.until(|state| certificate(state) != before).await;
    }

    pub fn servers(&self) -> Servers {
        self.0.read(|state| Servers {
            nameservers: state.network.name_servers(),
            ntp: state.network.ntp_servers(),
        })
    }

    /// `None` unless the node's own API server answers.
    pub async fn census(&self) -> Option<Census> {
        self.0.world.kubernetes.as_ref().filter(|_| self.0.config().role.runs_etcd())?;
        let census = self.0.runtime.spawn(Census::take(self.0.clone()));
        tokio::time::timeout(PATIENCE, census).await.ok()?.ok()?.ok()
    }

    pub async fn until_api_answers(&self) {
        self.0.until(|state| state.runs(ServiceId::Apid)).await;
    }

    pub async fn until_etcd_runs_without_quorum(&self) {
        self.0.until(|state| state.runs(ServiceId::Etcd) && state.member.is_none()).await;
    }
}
