//! Gets the guard's permit for a call: on a fresh look, and while this run has the cluster.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::anyhow;
use futures::future::join_all;
use jiff::SignedDuration;

use super::{TalosDriver, parse};
use crate::clients::talos::{ApplyMode, Client, kind};
use crate::config::MachineConfig;
use crate::engine::{Cause, Failure};
use crate::guard::{self, Call, Evidence, Keeper, Permit, Refusal, Risk, call};
use crate::model::{Live, NodeName, Service, advice};
use crate::state::{self, snapshot::Snapshot};
use crate::talos_move::inspect::{Copies, Holder, newest_log, returned};
use crate::talos_move::runbook::{Obstacle, Purpose, Step};

/// Longer than a look at a busy node takes. Only a computer that has slept needs more.
const FRESH: SignedDuration = SignedDuration::from_secs(90);

/// Gives the permits for calls to one node.
pub trait Permits {
    async fn permit<C: Call>(&self, call: C) -> Result<Permit<C>, Failure>;
}

struct CloseLook {
    live: Live,
    is_stopped: bool,
    has_log: bool,
}

pub(super) struct OnNode<'a>(pub &'a TalosDriver<'a>, pub &'a NodeName);

impl Permits for OnNode<'_> {
    async fn permit<C: Call>(&self, call: C) -> Result<Permit<C>, Failure> {
        self.0.permit(self.1, call).await
    }
}

impl TalosDriver<'_> {
    pub(super) async fn send_config(
        &self,
        (node, client): (&NodeName, &Client),
        config: MachineConfig,
        mode: ApplyMode,
    ) -> Result<(), Failure> {
        Ok(client.apply(self.permit(node, call::Apply(config)).await?, mode).await?)
    }

    pub(super) async fn permit_reboot(
        &self,
        node: &NodeName,
    ) -> Result<Permit<call::Reboot>, Failure> {
        let next = self.fleet.session(node).await?.configs().await?.next_boot;
        self.permit(node, call::Reboot(parse(next)?)).await
    }

    /// The caller has taken its connection before this, so the call cannot reach a later boot.
    pub(super) async fn permit<C: Call>(
        &self,
        node: &NodeName,
        call: C,
    ) -> Result<Permit<C>, Failure> {
        let mut copies = None;
        loop {
            let looked = self.computer.now();
            let evidence = self.evidence(node, call.risk(), copies.as_ref()).await?;
            // Copying takes long, so it is left out where a look is enough to say yes.
            let drops = matches!(call.risk(), Some(Risk::SetAside | Risk::Wipe | Risk::Force));
            let outcome = guard::allow(call.clone(), node, &evidence, &self.consent);
            if copies.is_none() && (drops || matches!(outcome, Err(Refusal::Loses(_)))) {
                copies = Some(self.copy(node, call.risk() == Some(Risk::Force)).await?);
                continue;
            }
            let permit = outcome.map_err(|refusal| self.explain(refusal))?;
            self.confirm_claim(Some(node)).await?;
            let is_fresh = self.computer.now().duration_since(looked).abs() < FRESH;
            let is_stale = || Failure::transient(anyhow!("what reip saw is too old to act on"));
            return is_fresh.then_some(permit).ok_or_else(is_stale);
        }
    }

    /// Until a restore has started etcd, only the snapshot has the data that goes on.
    fn keeper(&self) -> Keeper {
        match self.store.state().run.open_steps().any(|step| matches!(step, Step::Recover { .. })) {
            true => Keeper::Snapshot,
            false => Keeper::Node(self.book.survivor.clone()),
        }
    }

    async fn copy(&self, node: &NodeName, of_all: bool) -> Result<Copies, Failure> {
        let keeper = self.keeper();
        let wanted = self.book.control_planes().map(|(own, _)| own);
        let wanted =
            wanted.filter(|own| of_all || *own == node || keeper == Keeper::Node((*own).clone()));
        let holders = join_all(wanted.map(async |own| {
            let live = self.fleet.look(own).await.live()?.clone();
            Some(Holder { node: own.clone(), client: self.fleet.client(own).await.ok()?, live })
        }));
        let folder = state::scratch(self.store.path()).map_err(Failure::fatal)?;
        Ok(Copies::take(holders.await.into_iter().flatten(), folder).await)
    }

    async fn evidence(
        &self,
        node: &NodeName,
        risk: Option<Risk>,
        copies: Option<&Copies>,
    ) -> Result<Evidence, Failure> {
        let keeper = self.keeper();
        let matters = |own: &&NodeName| match risk {
            None => false,
            Some(Risk::Boot { .. }) => *own == node,
            Some(Risk::Leave | Risk::Remove(_) | Risk::Stop) => {
                *own == node || keeper == Keeper::Node((*own).clone())
            }
            Some(Risk::SetAside | Risk::Wipe | Risk::Force | Risk::Restore) => true,
        };
        if matches!(risk, Some(Risk::Force | Risk::Restore))
            && let Some(node) = returned(&self.fleet, &self.consent).await.pop_first()
        {
            return Err(Obstacle::FencedButUp { node }.into());
        }
        let nodes = self.book.control_planes().map(|(own, _)| own).filter(matters);
        let looks = join_all(nodes.map(async |own| (own.clone(), self.look_closely(own).await)));
        let (mut seen, mut silent) = (BTreeMap::new(), BTreeSet::new());
        for (node, look) in looks.await {
            match look {
                Some(look) => drop(seen.insert(node, look)),
                None => drop(silent.insert(node)),
            }
        }
        let snapshot = match (&keeper, copies) {
            (Keeper::Snapshot, Some(_)) => {
                Some(Snapshot::open(&self.restored_snapshot()?).map_err(Failure::fatal)?)
            }
            _ => None,
        };
        let (lives, none) =
            (seen.iter().map(|(node, look)| (node, &look.live)), &Copies::default());
        let mut evidence = copies.unwrap_or(none).evidence(keeper, snapshot.as_ref(), lives);
        for (node, look) in evidence.nodes.values_mut().zip(seen.values()) {
            (node.is_stopped, node.has_log) = (look.is_stopped, look.has_log);
        }
        Ok(Evidence { silent, ..evidence })
    }

    async fn look_closely(&self, node: &NodeName) -> Option<CloseLook> {
        let live = self.fleet.look(node).await.live()?.clone();
        if live.etcd.status.is_some() {
            return Some(CloseLook { live, is_stopped: false, has_log: true });
        }
        let session = self.fleet.session(node).await.ok()?;
        let (client, etcd) = (&session.client, &live.etcd);
        let (spec, configs, log) = tokio::try_join!(
            client.get(kind::ETCD_SPEC, "etcd"),
            session.configs(),
            newest_log(client)
        )
        .ok()?;
        let cannot_start = match etcd.service {
            Service::Waiting => spec.is_none(),
            Service::Ended => spec.is_none() || !etcd.has_data,
            Service::Preparing | Service::Running | Service::Healthy => false,
        };
        let is_stopped = cannot_start && parse(configs.next_boot).ok()?.keeps_etcd_stopped();
        Some(CloseLook { live, is_stopped, has_log: log.is_some() })
    }

    /// A recovery was planned for one state of the data, and has to be planned again for another.
    fn explain(&self, refusal: Refusal) -> Failure {
        let advice = match (&refusal, self.book.purpose) {
            (Refusal::Loses(_), _) if self.book.is_a_move() => advice!(
                "To agree, run `reip resume`, which shows that loss as it is then, and asks. `reip rescue --dry-run` \
                 shows what each node holds."
            ),
            (Refusal::Loses(_) | Refusal::InUse(_), Purpose::Rescue | Purpose::Restore) => advice!(
                "The cluster has changed since this run was planned. Run `reip rescue`, which keeps the newest data. \
                 To go back to the snapshot all the same, run `reip restore`."
            ),
            _ => {
                let advice = advice!(
                    "Run `reip resume` to try again. If it stops here again, run `reip rescue`, which first shows what \
                     each node holds."
                );
                return Failure::transient(refusal).advising(advice);
            }
        };
        Failure { question: Some(Cause::Loss), ..Failure::fatal(refusal).advising(advice) }
    }
}
