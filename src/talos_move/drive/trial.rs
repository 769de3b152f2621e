//! The calls that try the new network before anything depends on it.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::anyhow;

use super::{TAKE_EFFECT, TalosDriver, parse, probes};
use crate::clients::talos::{ApplyMode, TRY_TIMEOUT};
use crate::engine::{Failure, Obstacle as _};
use crate::model::check::Outcome;
use crate::model::{Host, NodeName, Temporary, Url, advice, list};
use crate::talos_move::runbook::{ConfigStage, Obstacle, Servers};

/// An API server restarts with its new endpoint, and only then stands for the VIP.
const API_SERVER_START: Duration = Duration::from_secs(3 * 60);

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

    pub(super) async fn try_links(&self, node: &NodeName) -> Result<(), Failure> {
        let running = parse(self.fleet.session(node).await?.configs().await?.running)?;
        let trial = running.trying_links_of(&self.config(node, ConfigStage::Moved)?);
        self.send(node, trial.map_err(Failure::fatal)?, ApplyMode::Try(TRY_TIMEOUT)).await
    }

    pub(super) async fn reconnect(&self, node: &NodeName) -> Result<(), Failure> {
        tokio::time::sleep(TAKE_EFFECT).await;
        let machine = self.machine(node)?;
        let is_stated =
            self.config(node, ConfigStage::Moved)?.settings().link_with(machine.to).is_some();
        let at = if is_stated { machine.to } else { machine.from };
        let advice = Obstacle::LinksDead { node: node.clone() }.advice();
        let session = self.fleet.dial(machine, at).await;
        let session = session.map_err(|error| Failure::from(error).advising(advice))?;
        if session.id != machine.id {
            return Err(Failure::from(Obstacle::Stranger { node: node.clone(), address: at }));
        }
        let is_in_force = session.configs().await?.temporary == Some(Temporary::Links);
        is_in_force.then_some(()).ok_or_else(|| Failure::transient(anyhow!("the try has ended")))
    }

    pub(super) async fn check_endpoint(&self, url: &Url, from: &[NodeName]) -> Result<(), Failure> {
        // Without Kubernetes there is only a VIP's election to wait for.
        let patience = match self.book.kubernetes {
            Some(_) => API_SERVER_START,
            None => self.computer.time_scale().shorten(API_SERVER_START, 10),
        };
        let checks = self.verifier().await_endpoint(url, from, patience.min(self.timeout)).await;
        let failed = checks.iter().filter(|check| check.outcome == Outcome::Failed);
        match Vec::from_iter(failed.map(|check| &check.detail)) {
            reasons if reasons.is_empty() => Ok(()),
            reasons => Err(Failure::fatal(anyhow!(list(reasons))).advising(advice!(
                "Make {url} lead to the control planes, and run `reip resume`. If it is wrong, correct the mapping \
                 and run `reip resume MAPPING`, or go back with `reip rollback`."
            ))),
        }
    }

    pub(super) async fn prove(&self, node: &NodeName, servers: Servers) -> Result<(), Failure> {
        if servers == Servers::Nts {
            return self.prove_nts(node).await;
        }
        let (old, tried) =
            (self.config(node, ConfigStage::Original)?, self.config(node, ConfigStage::Moved)?);
        probes::servers(
            &self.fleet.client(node).await?,
            servers,
            [old.settings(), tried.settings()],
        )
        .await
    }

    /// Talos tests only plain NTP on request. But it syncs anew when NTS is turned off and on again.
    async fn prove_nts(&self, node: &NodeName) -> Result<(), Failure> {
        let session = self.fleet.session(node).await?;
        let (client, configs) = (&session.client, session.configs().await?);
        let (running, moved) = (parse(configs.running)?, self.config(node, ConfigStage::Final)?);
        // A node that stays is trying its moved config, to which no undo may lead.
        let (lasting, tried) = match configs.temporary {
            Some(_) => {
                (running.clone(), running.trying_time_of(&moved, None).map_err(Failure::fatal)?)
            }
            None => (self.config(node, ConfigStage::FirewallOpen)?, running),
        };
        let servers = probes::time_servers_in_use(client).await?;
        let plain = lasting.trying_time_of(&moved, Some(&servers)).map_err(Failure::fatal)?;
        for (config, nts) in [(plain, false), (tried, true)] {
            self.send(node, config, ApplyMode::Try(TRY_TIMEOUT)).await?;
            probes::takes_up_nts(client, nts).await?;
        }
        probes::syncs(client).await
    }

    pub(super) async fn check_time(
        &self,
        node: &NodeName,
        servers: &[Host],
    ) -> Result<(), Failure> {
        let old = self.config(node, ConfigStage::Original)?;
        let outcome =
            probes::time(&self.fleet.client(node).await?, servers, &old.settings().ntp).await;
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
