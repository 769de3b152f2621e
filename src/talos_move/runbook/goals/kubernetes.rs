//! Hands a step over to the goals for Kubernetes.

use super::{Goal, Situation, blocked, wait};
use crate::engine::goal::Decision;
use crate::kubernetes::goals;
use crate::model::NodeName;
use crate::talos_move::runbook::{Action, ConfigStage, Obstacle};

impl Situation<'_> {
    pub(super) fn in_kubernetes(
        &self,
        goal: impl FnOnce(&goals::Situation<'_>) -> goals::Goal,
    ) -> Goal {
        let Some(desired) = &self.book.kubernetes else { return blocked(Obstacle::NoDesiredState) };
        let situation = goals::Situation {
            desired,
            addresses: &self.book.addresses(),
            fenced: &self.consent.fenced,
            memory: &self.memory.only(|action| action.in_kubernetes().cloned()),
            readings: self.readings,
        };
        goal(&situation).or_else(|decision| match (decision, self.readings.silence.clone()) {
            (Decision::Read(query), None) => Err(Decision::Read(query)),
            (Decision::Read(_), Some(error)) => wait(Obstacle::KubernetesSilent { error }),
            (Decision::Verdict(verdict), _) => Err(Decision::Verdict(
                verdict.map(Action::Kubernetes, |own| Obstacle::Kubernetes(own.into())),
            )),
        })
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
