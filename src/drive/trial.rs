//! Tries the new gateway and DNS servers on a node before its reboot, and takes them back.

use std::net::IpAddr;

use super::{TAKE_EFFECT, TalosDriver, parse, probes};
use crate::cluster::NodeName;
use crate::net::Host;
use crate::run::Failure;
use crate::runbook::Edition;
use crate::talos::{ApplyMode, Client, TRY_TIMEOUT};

impl TalosDriver<'_> {
    pub(super) async fn check_time(
        &self,
        node: &NodeName,
        servers: &[Host],
    ) -> Result<(), Failure> {
        let links = &self.machine(node)?.after;
        let is_near = |server: &Host| {
            server.address().is_some_and(|at| links.iter().any(|net| net.contains(&at)))
        };
        if servers.iter().all(is_near) {
            return probes::time(&self.fleet.client(node).await?, servers).await;
        }
        let resolvers = self.config(node, Edition::Final)?.settings().nameservers.clone();
        self.on_the_new_network(node, &resolvers, async |client| {
            probes::time(client, servers).await
        })
        .await
    }

    /// A node asks its next server only when one fails, so each is tried as the only one.
    pub(super) async fn check_resolvers(
        &self,
        node: &NodeName,
        servers: &[IpAddr],
    ) -> Result<(), Failure> {
        for server in servers {
            let ask = async |client: &Client| {
                match probes::any_resolver(client, &[*server]).await {
                Ok(_) => Ok(()),
                Err(_) => probes::any_resolver(client, &[*server]).await.map(drop).map_err(|failure| {
                    Failure::fatal(failure.error).advising(
                        "The node has its previous DNS servers again. Bring that server up and run `reip resume`; \
                         or run `reip rollback` and correct the mapping.",
                    )
                }),
            }
            };
            self.on_the_new_network(node, &[*server], ask).await?;
        }
        Ok(())
    }

    /// If the new gateway cuts this computer off, Talos ends the try by itself.
    async fn on_the_new_network(
        &self,
        node: &NodeName,
        resolvers: &[IpAddr],
        check: impl AsyncFn(&Client) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let session = self.fleet.session(node).await?;
        let (client, running) = (&session.client, parse(session.configs().await?.running)?);
        let trial = running.trying_network_of(&self.config(node, Edition::Final)?, resolvers);
        let Some(trial) = trial.map_err(Failure::fatal)? else { return check(client).await };
        client.apply(&trial, ApplyMode::Try(TRY_TIMEOUT)).await?;
        tokio::time::sleep(TAKE_EFFECT).await;
        let outcome = check(client).await;
        client.apply(&running, ApplyMode::Live).await?;
        outcome
    }
}
