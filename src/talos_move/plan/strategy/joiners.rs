//! The control planes that a recovery makes new members. They all boot at the same time with etcd
//! stopped, and then join without another boot.

use super::common::each;
use super::turns::Turns;
use crate::config::MachineConfig;
use crate::model::{Consent, Image, NodeName, Service};
use crate::talos_move::plan::draft::Draft;
use crate::talos_move::plan::{Finding, Pin, Target};
use crate::talos_move::runbook::{ConfigStage, Step};

#[derive(Debug)]
pub(super) struct Joiners<'t, 'a> {
    all: Vec<&'t Target<'a>>,
    /// These work where they are, and stay there until etcd has shown that the new network does too.
    /// That costs them a second boot.
    movers: Vec<&'t Target<'a>>,
}

impl<'t, 'a> Joiners<'t, 'a> {
    pub fn of(all: impl Iterator<Item = &'t Target<'a>>, turns: &Turns<'_, '_>) -> Self {
        let all = Vec::from_iter(all);
        let waits = |own: &&Target<'_>| {
            turns.involves(own) || (own.to() != own.node.address && !awaits_repair(own))
        };
        Self { movers: all.iter().copied().filter(waits).collect(), all }
    }

    fn is_mover(&self, target: &Target<'_>) -> bool {
        self.movers.iter().any(|own| own.name() == target.name())
    }

    fn holders(&self) -> impl Iterator<Item = &'t Target<'a>> {
        self.all.iter().copied().filter(|own| own.node.live.etcd.has_data)
    }

    /// Each shows that it can set its data aside: before any change, or else once it is repaired.
    fn prove(&self, draft: &mut Draft, after_repair: bool) {
        let is_due =
            |own: &&Target<'_>| (awaits_repair(own) && !self.is_mover(own)) == after_repair;
        let due = Vec::from_iter(self.holders().filter(is_due));
        let proofs = each(&due, |node| Step::ProveSetAside { node });
        draft.side_by_side("Check that etcd's data can be set aside", proofs);
    }

    pub fn prove_at_once(&self, draft: &mut Draft, consent: &Consent) {
        let image = |target: &Target<'_>| {
            let named = consent.image.clone().or(target.config.kubelet_image());
            named.map_or(Image::DEFAULT_KUBELET.into(), |image| image.to_string())
        };
        let nodes = Vec::from_iter(self.holders().map(|target| target.name().clone()));
        let images = self.holders().map(image).collect();
        draft.notes.extend((!nodes.is_empty()).then_some(Finding::SetsAside { nodes, images }));
        self.prove(draft, false);
    }

    pub fn stop(&self, draft: &mut Draft) {
        let stop = |target: &&Target<'_>| {
            let (node, etcd) = (target.name().clone(), &target.node.live.etcd);
            let is_stopped = (etcd.service == Service::Ended && !etcd.has_data)
                || (target.node.config.keeps_etcd_stopped() && !etcd.runs());
            match self.is_mover(target) {
                true => (!is_stopped).then_some(Step::Hold { node }),
                false => Some(Step::Boot { node, config: ConfigStage::MovedEtcdStopped }),
            }
        };
        draft.side_by_side("Reboot with etcd stopped", self.all.iter().filter_map(stop));
        self.prove(draft, true);
    }

    pub fn set_aside(&self, draft: &mut Draft) {
        let due = self.all.iter().filter(|own| own.node.live.etcd.has_data || self.is_mover(own));
        let steps = due.map(|own| Step::Empty { node: own.name().clone() });
        draft.side_by_side("Set aside the old etcd data", steps);
    }

    pub fn add_back(
        &self,
        draft: &mut Draft,
        first: &Target<'_>,
        turns: &mut Turns<'t, 'a>,
    ) -> Result<(), Box<Finding>> {
        let is_other = |own: &&Target<'_>| own.name() != first.name();
        let free = self.movers.iter().copied().filter(is_other).filter(|own| !turns.involves(own));
        let begin =
            |node: NodeName| Step::StartReboot { node, config: ConfigStage::MovedEtcdStopped };
        let free = Vec::from_iter(free);
        draft.phase("Reboot at the same time", each(&free, begin).filter(|_| free.len() > 1));
        let joins =
            turns.in_order(&Vec::from_iter(self.all.iter().copied().filter(is_other)), draft)?;
        draft.phase("Add the members back to etcd", joins);
        Ok(())
    }
}

/// The kubelet needs the time and an address, and a pod needs the way to its image.
fn awaits_repair(target: &Target<'_>) -> bool {
    let (node, repaired) = (target.node, &target.config);
    let way = |config: &MachineConfig| {
        let (own, gateways) = (config.settings(), config.default_gateways());
        let networks = Vec::from_iter(own.networks().copied());
        (networks, gateways, own.nameservers.clone(), config.kubelet_image())
    };
    *repaired != node.config
        && (!node.live.time_synced
            || target.pins.iter().any(|pin| matches!(pin, Pin::KubeletAddress | Pin::Patch))
            || (!target.changes.is_empty() && way(repaired) != way(&node.config)))
}
