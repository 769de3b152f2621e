//! The calls that try the new gateway, DNS servers and time servers on a node.

use std::net::IpAddr;

use super::{TAKE_EFFECT, TalosDriver, parse, probes};
use crate::clients::talos::{ApplyMode, TRY_TIMEOUT};
use crate::engine::Failure;
use crate::model::{Host, NodeName, advice};
use crate::talos_move::runbook::ConfigStage;

impl TalosDriver<'_> {
    pub(super) async fn try_network(
        &self,
        node: &NodeName,
        resolver: Option<IpAddr>,
    ) -> Result<(), Failure> {
        let session = self.fleet.session(node).await?;
        let trial = parse(session.configs().await?.running)?
            .trying_network_of(&self.config(node, ConfigStage::Final)?, resolver);
        self.send(node, trial.map_err(Failure::fatal)?, ApplyMode::Try(TRY_TIMEOUT)).await?;
        tokio::time::sleep(TAKE_EFFECT).await;
        Ok(())
    }

    pub(super) async fn check_time(
        &self,
        node: &NodeName,
        servers: &[Host],
    ) -> Result<(), Failure> {
        let outcome = probes::time(&self.fleet.client(node).await?, servers).await;
        self.undone_if_final(node, outcome).await
    }

    pub(super) async fn check_resolver(
        &self,
        node: &NodeName,
        server: IpAddr,
    ) -> Result<(), Failure> {
        let (client, servers) = (self.fleet.client(node).await?, [server]);
        // One lost datagram is no reason to stop.
        if probes::any_resolver(&client, &servers).await.is_ok() {
            return Ok(());
        }
        let outcome = probes::any_resolver(&client, &servers).await.map(drop);
        // A node that has gone down shows nothing about the server.
        client.while_present(client.boot_id()).await?;
        let outcome = outcome.map_err(|failure| {
            Failure { is_transient: false, ..failure }.advising(advice!(
                "The node has its previous DNS servers again. Bring that server up and run `reip resume`. If the \
                 address is wrong, run `reip rollback` and correct the mapping."
            ))
        });
        self.undone_if_final(node, outcome).await
    }

    /// The run is about to stop, and must not leave the node with what does not work.
    async fn undone_if_final(
        &self,
        node: &NodeName,
        outcome: Result<(), Failure>,
    ) -> Result<(), Failure> {
        if outcome.as_ref().is_err_and(|failure| !failure.is_transient) {
            self.undo_try(node).await?;
        }
        outcome
    }

    pub(super) async fn undo_try(&self, node: &NodeName) -> Result<(), Failure> {
        let session = self.fleet.session(node).await?;
        let configs = session.configs().await?;
        if configs.temporary.is_some() {
            self.send(node, parse(configs.running)?, ApplyMode::Live).await?;
        }
        Ok(())
    }
}
