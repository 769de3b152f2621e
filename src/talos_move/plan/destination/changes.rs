//! Keeps what others have changed in the configs since a run was planned.

use std::collections::BTreeSet;

use super::End;
use crate::config::{MachineConfig, MergeError};
use crate::model::{Digest, NodeName};
use crate::talos_move::inventory::{Inventory, Node};
use crate::talos_move::plan::Finding;
use crate::talos_move::runbook::{ConfigStage, Machine};

impl End {
    /// Carries those changes over into the configs to go to.
    pub(super) fn keep_changes(
        &mut self,
        inventory: &Inventory,
        load: impl Fn(&NodeName, Digest) -> Option<MachineConfig>,
    ) {
        for node in &inventory.nodes {
            let Some((name, machine)) = self.machine(&node.id) else { continue };
            let Some(wanted) = self.configs.get(name) else { continue };
            match self.with_changes(node, machine, wanted, |digest| load(name, digest)) {
                Ok(config) => drop(self.configs.insert(name.clone(), config.without_note())),
                Err(finding) => self.conflicts.push(*finding),
            }
        }
    }

    /// A later run began with whatever the node had then, so a change may lie before any of them.
    fn with_changes(
        &self,
        node: &Node,
        planned: &Machine,
        wanted: &MachineConfig,
        load: impl Fn(Digest) -> Option<MachineConfig>,
    ) -> Result<MachineConfig, Box<Finding>> {
        let later = self
            .later
            .iter()
            .filter_map(|book| book.machines.values().find(|own| own.id == node.id));
        let starts = later
            .filter_map(|own| Some((load(*own.configs.get(&ConfigStage::Original)?)?, Some(own))));
        let (mut ours, mut merged) =
            (BTreeSet::from_iter(planned.configs.values().copied()), wanted.clone());
        // A machine that was absent has only the configs of the runs before.
        if !planned.configs.contains_key(&ConfigStage::Original) {
            ours.extend(&planned.inherited);
        }
        let conflict = |place| Box::new(Finding::ChangedSince { node: node.name.clone(), place });
        for (found, run) in starts.chain([(node.config.clone(), None)]) {
            if !ours.contains(&Digest::of(found.text())) {
                let base = ours
                    .iter()
                    .filter_map(|digest| load(*digest))
                    .min_by_key(|base| base.distance(&found));
                merged =
                    found.merged(base.as_ref().unwrap_or(wanted), &merged).map_err(|error| {
                        match error {
                            MergeError::Conflict(place) => conflict(place),
                            MergeError::Config(error) => {
                                Finding::unwritable(node, &error.into()).into()
                            }
                        }
                    })?;
            }
            ours.extend(run.into_iter().flat_map(|run| run.configs.values().copied()));
        }
        let staged = node.live.next_boot();
        if staged != node.live.running && !ours.contains(&staged) && !planned.knows(staged) {
            return Err(Finding::PendingConfig { node: node.name.clone() }.into());
        }
        // Something that was added, such as a route, may name an address that is about to be left.
        let (there, here) = if self.stage == ConfigStage::Original {
            (&planned.before, &planned.after)
        } else {
            (&planned.after, &planned.before)
        };
        let is_left = |host| {
            here.iter().any(|net| net.contains(&host))
                && !there.iter().any(|net| net.contains(&host))
        };
        let meant = BTreeSet::from_iter(wanted.mentions().into_iter().map(|mention| mention.value));
        let mut added =
            merged.mentions().into_iter().filter(|mention| !meant.contains(&mention.value));
        match added.find(|mention| mention.value.host().is_some_and(is_left)) {
            Some(stale) => Err(conflict(stale.place)),
            None => Ok(merged),
        }
    }
}
