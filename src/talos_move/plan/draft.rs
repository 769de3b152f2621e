//! A runbook while a strategy writes it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;

use rayon::prelude::*;

use super::{Finding, Target, Work, inherited};
use crate::config::{ConfigError, MachineConfig};
use crate::engine::Phase;
use crate::kubernetes::steps::KubernetesStep;
use crate::model::{Digest, NodeName};
use crate::talos_move::inventory::Inventory;
use crate::talos_move::runbook::{ConfigStage, Lineage, Machine, Purpose, Runbook, Step, Volume};

/// For steps that disturb nothing.
pub const MANY: usize = 32;

#[derive(Debug, Default)]
pub(super) struct Draft {
    phases: Vec<Phase<Step>>,
    /// Configs that differ from what their stage usually is.
    provided: BTreeMap<(NodeName, ConfigStage), MachineConfig>,
    spares: BTreeMap<NodeName, IpAddr>,
    pub notes: Vec<Finding>,
}

impl Draft {
    pub fn phases(&self) -> &[Phase<Step>] {
        &self.phases
    }

    /// Adds steps that run one after the other. An empty phase is left out.
    pub fn phase(&mut self, title: &str, steps: impl IntoIterator<Item = Step>) {
        self.phase_at_once(title, 1, steps);
    }

    pub fn side_by_side(&mut self, title: &str, steps: impl IntoIterator<Item = Step>) {
        self.phase_at_once(title, MANY, steps);
    }

    pub fn phase_at_once(
        &mut self,
        title: &str,
        at_once: usize,
        steps: impl IntoIterator<Item = Step>,
    ) {
        let steps: Vec<_> = steps.into_iter().collect();
        if !steps.is_empty() {
            self.phases.push(Phase {
                title: title.into(),
                at_once: at_once.min(steps.len()),
                failures: 0,
                steps,
            });
        }
    }

    /// Adds steps for Kubernetes, which are left out again if it is down.
    pub fn steps(&mut self, title: &str, steps: impl IntoIterator<Item = KubernetesStep>) {
        self.phase(title, steps.into_iter().map(Step::Kubernetes));
    }

    pub fn has(&self, is_it: impl Fn(&Step) -> bool) -> bool {
        self.phases.iter().flat_map(|phase| &phase.steps).any(is_it)
    }

    pub fn extend(&mut self, phases: Vec<Phase<Step>>) {
        self.phases.extend(phases);
    }

    pub fn into_phases(self) -> Vec<Phase<Step>> {
        self.phases
    }

    /// Lets that many steps of the latest phase fail before it begins no more.
    pub fn tolerate(&mut self, failures: usize) {
        if let Some(phase) = self.phases.last_mut() {
            phase.failures = failures;
        }
    }

    pub fn provide(
        &mut self,
        target: &Target<'_>,
        stage: ConfigStage,
        config: Result<MachineConfig, ConfigError>,
    ) -> Result<(), Box<Finding>> {
        let config = config.map_err(|error| Finding::unwritable(target.node, &error))?;
        self.provided.insert((target.name().clone(), stage), config);
        Ok(())
    }

    pub fn lend(&mut self, target: &Target<'_>, spare: IpAddr) {
        self.spares.insert(target.name().clone(), spare);
    }

    /// Renders the configs that the steps need.
    pub fn finish(
        self,
        purpose: Purpose,
        inventory: &Inventory,
        targets: &[Target<'_>],
        survivor: &Target<'_>,
    ) -> Result<Work, Box<Finding>> {
        let mut needed: BTreeMap<&NodeName, BTreeSet<ConfigStage>> = BTreeMap::new();
        for step in self.phases.iter().flat_map(|phase| &phase.steps) {
            if let Some(node) = step.node() {
                needed.entry(node).or_default().extend(step.configs());
            }
        }
        let render = |target: &Target<'_>| {
            let named = needed.get(target.name()).into_iter().flatten().copied();
            // Stages with the same settings must stay the same text, and so get the same note.
            let (mut notes, mut configs) = (HashMap::new(), Vec::new());
            for stage in [ConfigStage::Final, ConfigStage::Original].into_iter().chain(named) {
                let provided = self.provided.get(&(target.name().clone(), stage)).cloned();
                let plain = provided.map_or_else(|| target.stage(stage), Ok)?;
                let noted = match notes.get(plain.text()).filter(|_| stage != ConfigStage::Original)
                {
                    Some(same) => MachineConfig::clone(same),
                    None => target.noted(stage, &plain)?,
                };
                notes.entry(plain.text().to_owned()).or_insert_with(|| noted.clone());
                configs.push((stage, noted));
            }
            Ok::<_, ConfigError>(configs)
        };
        let (mut machines, mut configs) = (BTreeMap::new(), BTreeMap::new());
        for (target, rendered) in
            targets.iter().zip(targets.par_iter().map(render).collect::<Vec<_>>())
        {
            let mut machine = machine(target, self.spares.get(target.name()).copied());
            for (stage, config) in
                rendered.map_err(|error| Finding::unwritable(target.node, &error))?
            {
                machine.configs.insert(stage, Digest::of(config.text()));
                configs.insert((target.name().clone(), stage), config);
            }
            machines.insert(target.name().clone(), machine);
        }
        let runbook = Runbook {
            purpose,
            strategy: None,
            survivor: survivor.name().clone(),
            lineage: Lineage {
                cluster: inventory.etcd_id,
                survivor: survivor.node.live.etcd.status.map(|status| status.member),
            },
            machines,
            moved: targets.iter().flat_map(moved).collect(),
            kubernetes: None,
            unreached: Vec::new(),
            phases: self.phases,
        };
        Ok(Work { runbook, configs })
    }
}

pub(super) fn machine(target: &Target<'_>, spare: Option<IpAddr>) -> Machine {
    let node = target.node;
    Machine {
        id: node.id.clone(),
        from: node.address,
        to: target.to(),
        forwarded: node.is_forwarded,
        spare,
        before: node.addresses.iter().map(|own| own.net).collect(),
        after: target.addresses.clone(),
        vlan: target.vlan(),
        provided: inherited::provided(node).zip(target.provided.clone()).map(Into::into),
        peers: target.peers(),
        member: None,
        etcd_volume: if target.before().etcd_volume { Volume::Etcd } else { Volume::Ephemeral },
        configs: BTreeMap::new(),
        inherited: node
            .live
            .saved
            .into_iter()
            .filter(|saved| *saved != node.live.running)
            .collect(),
    }
}

/// The addresses of a node and of its VIPs that change, which a talosconfig may name.
pub(super) fn moved(target: &Target<'_>) -> Vec<(IpAddr, IpAddr)> {
    let own = target.renumbered.iter().map(|(old, new)| (old.addr(), new.addr()));
    own.chain(target.before().vips().zip(target.vips())).filter(|(old, new)| old != new).collect()
}
