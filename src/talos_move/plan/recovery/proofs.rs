//! Each node whose etcd data will be set aside first shows that it can do that.

use crate::config::MachineConfig;
use crate::model::{Consent, Image};
use crate::talos_move::plan::draft::Draft;
use crate::talos_move::plan::strategy::common::{MANY, each};
use crate::talos_move::plan::{Finding, Pin, Target};
use crate::talos_move::runbook::Step;

const TITLE: &str = "Check that etcd's data can be set aside";

#[derive(Debug)]
pub(super) struct Proofs<'t, 'a> {
    ready: Vec<&'t Target<'a>>,
    /// The plan has yet to repair what their container needs.
    unready: Vec<&'t Target<'a>>,
}

impl<'t, 'a> Proofs<'t, 'a> {
    pub fn of(joiners: impl IntoIterator<Item = &'t Target<'a>>) -> Self {
        let holders = joiners.into_iter().filter(|target| target.node.live.etcd.has_data);
        let (unready, ready) = holders.partition(|target| awaits_repair(target));
        Self { ready, unready }
    }

    pub fn finding(&self, consent: &Consent) -> Option<Finding> {
        let mut holders = [&self.ready[..], &self.unready].concat();
        holders.sort_by_key(|target| target.name());
        let image = |target: &&Target<'_>| {
            let named = consent.image.clone().or(target.base.kubelet_image());
            named.map_or(Image::DEFAULT_KUBELET.into(), |image| image.to_string())
        };
        let nodes = Vec::from_iter(holders.iter().map(|target| target.name().clone()));
        let images = holders.iter().map(image).collect();
        (!nodes.is_empty()).then_some(Finding::SetsAside { nodes, images })
    }

    /// For the very beginning of a plan.
    pub fn before_any_change(&self, draft: &mut Draft) {
        draft.phase_at_once(TITLE, MANY, each(&self.ready, |node| Step::ProveSetAside { node }));
    }

    pub fn after_repairs(&self, draft: &mut Draft) {
        draft.phase_at_once(TITLE, MANY, each(&self.unready, |node| Step::ProveSetAside { node }));
    }

    /// Repairs the nodes by a boot with etcd stopped. Given the time, their old etcd would start.
    pub fn repair(&self, draft: &mut Draft) {
        let holds = each(&self.unready, |node| Step::Hold { node });
        draft.phase_at_once("Repair the nodes that will rejoin", MANY, holds);
    }
}

/// The kubelet needs the time and an address, and a pod needs the way to its image.
fn awaits_repair(target: &Target<'_>) -> bool {
    let (node, repaired) = (target.node, &target.base);
    let way = |config: &MachineConfig| {
        let (own, gateways) = (config.settings(), config.default_gateways());
        (
            Vec::from_iter(own.networks().copied()),
            gateways,
            own.nameservers.clone(),
            config.kubelet_image(),
        )
    };
    *repaired != node.config
        && (!node.live.time_synced
            || target.pins.iter().any(|pin| matches!(pin, Pin::KubeletAddress | Pin::Patch))
            || way(repaired) != way(&node.config))
}
