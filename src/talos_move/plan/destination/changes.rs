//! Keeps what others have changed in the configs since a run was planned.

use std::collections::BTreeSet;

use super::End;
use crate::config::{MachineConfig, MergeError, Role};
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
        // A node may still have a config of any run before, as when its try has run out since.
        let all =
            |own: &Machine| Vec::from_iter(own.configs.values().chain(&own.inherited).copied());
        let (mut ours, mut merged) = (BTreeSet::from_iter(all(planned)), wanted.clone());
        let conflict = |place| Box::new(Finding::ChangedSince { node: node.name.clone(), place });
        for (found, run) in starts.chain([(node.config.clone(), None)]) {
            let is_ours = |config: &MachineConfig| ours.contains(&Digest::of(config.text()));
            // The temporary settings of a run that this state file does not know are nobody's change.
            let found = found.base().filter(|_| !is_ours(&found)).unwrap_or(found);
            if !is_ours(&found) {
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
            ours.extend(run.into_iter().flat_map(all));
        }
        let staged = node.live.next_boot();
        if staged != node.live.running && !ours.contains(&staged) {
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
        let only_in = |one: &MachineConfig, other: &MachineConfig| {
            let others = BTreeSet::from_iter(other.mentions().into_iter().map(|own| own.value));
            Vec::from_iter(one.mentions().into_iter().filter(|own| !others.contains(&own.value)))
        };
        let stale = only_in(&merged, wanted).into_iter();
        let stale = stale.filter(|own| own.value.host().is_some_and(is_left));
        // Something that was taken out must not be the node's own address.
        let is_dialled_at = |host| host == self.addresses_of(planned).1;
        let lost = only_in(wanted, &merged).into_iter();
        let lost = lost.filter(|own| {
            own.role == Role::NodeAddress && own.value.host().is_some_and(is_dialled_at)
        });
        stale.chain(lost).next().map_or(Ok(merged), |own| Err(conflict(own.place)))
    }
}
