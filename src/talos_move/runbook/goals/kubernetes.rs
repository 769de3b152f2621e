//! Hands a step over to the goals for Kubernetes.

use super::{Decision, Goal, Situation, act, blocked, wait};
use crate::kubernetes::goals::{self, Need};
use crate::model::NodeName;
use crate::talos_move::runbook::{Action, ConfigStage, Obstacle};

impl Situation<'_> {
    pub(super) fn in_kubernetes(
        &self,
        goal: impl FnOnce(&goals::Situation<'_>) -> Result<(), Need>,
    ) -> Goal {
        let Some(desired) = &self.book.kubernetes else { return blocked(Obstacle::NoDesiredState) };
        let situation = goals::Situation {
            desired,
            addresses: &self.book.addresses(),
            fenced: &self.consent.fenced,
            memory: &self.memory.only(|action| action.in_kubernetes().cloned()),
            readings: self.readings,
        };
        match goal(&situation) {
            Ok(()) => Ok(()),
            Err(Need::Read(query)) => Err(Decision::Read(query)),
            Err(Need::Answer(error)) => wait(Obstacle::KubernetesSilent { error }),
            Err(Need::Change(change)) => act(Action::Kubernetes(change)),
            Err(Need::Wait(obstacle)) => wait(Obstacle::Kubernetes(obstacle.into())),
        }
    }

    /// Runs a goal that reboots the node, with the node drained if the runbook says so.
    pub(super) fn drained_for(
        &self,
        node: &NodeName,
        config: ConfigStage,
        reboot: impl Fn() -> Goal,
    ) -> Goal {
        let desired = self.book.kubernetes.as_ref().filter(|desired| desired.drains);
        let registration = desired.and_then(|own| own.nodes.get(node)).filter(|own| own.was_ready);
        let Some(name) = registration.map(|own| &own.name) else { return reboot() };
        let is_draining = self.memory.recent.iter().all(|own| own.action.in_kubernetes().is_some());
        if is_draining && !self.has_booted(node, config)? {
            self.in_kubernetes(|kubernetes| kubernetes.drained(name))?;
        }
        reboot()?;
        self.in_kubernetes(|kubernetes| kubernetes.uncordoned(name))
    }
}
