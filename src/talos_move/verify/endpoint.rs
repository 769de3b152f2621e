//! The claims about the cluster endpoint, which a run proves on its way and again at its end.

use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::time::{Instant, sleep};

use super::Verifier;
use crate::model::check::{Outcome, unless};
use crate::model::{Check, Host, NodeName, Url, count};
use crate::talos_move::drive::probes;
use crate::talos_move::runbook::{ConfigStage, Machine};

const ANSWERS: &str = "the API server answers this computer at the cluster endpoint";
const FOUND: &str = "the nodes find the cluster endpoint";
/// For a VIP to follow the reboot of its holder.
const ELECTION: Duration = Duration::from_secs(20);

impl Verifier<'_> {
    /// An endpoint that neither changes nor has worked before is not held against the run.
    pub(super) async fn endpoint(self) -> Vec<Check> {
        let (mut users, mut changes) = (Vec::<(Url, Vec<NodeName>)>::new(), false);
        for node in self.book.machines.keys().filter(|_| self.book.is_a_move()) {
            let url = |stage| self.config(node, stage)?.settings().endpoint.clone();
            let Some(new) = url(ConfigStage::Final) else { continue };
            changes |= url(ConfigStage::Original).is_some_and(|old| old != new);
            match users.iter_mut().find(|(url, _)| *url == new) {
                Some((_, nodes)) => nodes.push(node.clone()),
                None => users.push((new, vec![node.clone()])),
            }
        }
        let mut checks = Vec::new();
        for (url, nodes) in users.iter().filter(|_| changes || self.book.endpoint_has_answered()) {
            checks.extend(self.await_endpoint(url, nodes, ELECTION).await);
        }
        checks
    }

    /// Checks until nothing fails, or the time is up.
    pub async fn await_endpoint(
        self,
        url: &Url,
        nodes: &[NodeName],
        patience: Duration,
    ) -> Vec<Check> {
        let deadline = Instant::now() + patience;
        loop {
            let (here, there) = tokio::join!(self.answers(url), self.is_found(url, nodes));
            let checks = Vec::from_iter(here.into_iter().chain(there));
            if checks.iter().all(|own| own.outcome != Outcome::Failed) || Instant::now() > deadline
            {
                return checks;
            }
            sleep(Duration::from_secs(1)).await;
        }
    }

    async fn answers(self, url: &Url) -> Option<Check> {
        self.book.kubernetes.as_ref()?;
        let judgement = match self.fleet.kubernetes.dial(url).await {
            Ok(()) => (Outcome::Passed, url.to_string()),
            Err(why) if self.book.endpoint_has_answered() => {
                (Outcome::Failed, format!("{url}: {why}"))
            }
            Err(why) => (Outcome::Unproven, format!("{url}: {why}, and none came before the run")),
        };
        Some((ANSWERS, judgement).into())
    }

    /// That the nodes find each other is the claim of etcd and of their Nodes.
    async fn is_found(self, url: &Url, nodes: &[NodeName]) -> Option<Check> {
        let has_it =
            |own: &Machine| own.after.iter().any(|net| Some(net.addr()) == url.host().address());
        if self.book.control_planes().any(|(_, own)| has_it(own)) {
            return None;
        }
        let fenced = self.store.state().consent.fenced.clone();
        let nodes = Vec::from_iter(nodes.iter().filter(|node| !fenced.contains(node)));
        let failures = stream::iter(&nodes).map(async |node| {
            let (config, machine) =
                (self.config(node, ConfigStage::Final), self.book.machines.get(node));
            let address = config.and_then(|own| own.settings().endpoint_address());
            let host = address.map_or(url.host().clone(), Host::Address);
            let networks = machine.map_or(&[][..], |own| &own.after);
            let find = async {
                self.fleet.look(node).await;
                probes::host(&self.fleet.client(node).await?, &host, networks).await
            };
            find.await.err().map(|failure| format!("{node}: {}", failure.error))
        });
        let failures: Vec<_> = failures.buffered(32).collect().await;
        let judgement = unless(failures.into_iter().flatten(), count(nodes.len(), "node"));
        (!nodes.is_empty()).then(|| (FOUND, judgement).into())
    }
}
