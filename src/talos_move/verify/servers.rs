//! The claims of a run that has changed DNS or NTP servers.

use futures::{StreamExt, stream};

use super::Verifier;
use crate::config::Settings;
use crate::model::check::unless;
use crate::model::{Check, count};
use crate::talos_move::drive::probes;
use crate::talos_move::runbook::{ConfigStage, Servers};

impl Verifier<'_> {
    /// Nodes that have moved have shown as much by booting.
    pub(super) async fn servers(self) -> Vec<Check> {
        let Self { store, book, fleet } = self;
        let fenced = store.state().consent.fenced.clone();
        let staying =
            book.machines.iter().filter(|(node, own)| own.from == own.to && !fenced.contains(node));
        let configs = Vec::from_iter(staying.filter_map(|(node, _)| {
            let config = |stage| self.config(node, stage);
            Some((node, config(ConfigStage::Original)?, config(ConfigStage::Final)?))
        }));
        let mut checks = Vec::new();
        for (servers, claim) in [
            (Servers::Dns, "every node uses the new DNS servers, and they answer it"),
            (Servers::Ntp, "every node uses the new NTP servers, and gets the time"),
        ] {
            let differ = |old: &Settings, new: &Settings| match servers {
                Servers::Dns => old.nameservers != new.nameservers,
                Servers::Ntp | Servers::Nts => old.ntp != new.ntp,
            };
            let changed = Vec::from_iter(
                configs.iter().filter(|(_, old, new)| differ(old.settings(), new.settings())),
            );
            let failures = stream::iter(&changed).map(async |(node, old, new)| {
                let settings = [old.settings(), new.settings()];
                let prove =
                    async { probes::servers(&fleet.client(node).await?, servers, settings).await };
                prove.await.err().map(|failure| format!("{node}: {}", failure.error))
            });
            let failures: Vec<_> = failures.buffered(32).collect().await;
            let judgement = unless(failures.into_iter().flatten(), count(changed.len(), "node"));
            checks.extend((!changed.is_empty()).then_some(Check::from((claim, judgement))));
        }
        checks
    }
}
