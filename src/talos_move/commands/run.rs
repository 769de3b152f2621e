//! Running what a state file holds.

use std::collections::BTreeSet;
use std::process::ExitCode;

use super::{Context, end};
use crate::engine::Halt;
use crate::model::{Activity, Advice, NodeName, Stop};
use crate::state::{Executor, Halted, State, Store, StoreError};
use crate::talos_move::drive::{Claim, TalosDriver};
use crate::talos_move::inspect::returned;
use crate::talos_move::runbook::Runbook;

#[derive(Clone, Copy, Debug)]
pub struct Ending {
    pub exit: ExitCode,
    /// reip could not go on. An interrupt or a question is not that.
    pub has_given_up: bool,
}

impl From<ExitCode> for Ending {
    fn from(exit: ExitCode) -> Self {
        Self { exit, has_given_up: false }
    }
}

impl Context<'_> {
    pub(super) async fn execute(
        &self,
        store: &Store<Runbook>,
        claim: Claim,
    ) -> Result<Ending, Stop> {
        self.console.begin(&store.folder());
        let (interrupt, timeout) = (self.console.interrupt()?, self.timeout);
        let report = &|progress| self.console.progress(progress);
        let mut driver =
            TalosDriver::new(store, &self.talosconfig, &self.computer, &claim, timeout, report);
        (driver.kubeconfigs, driver.seeds) = (self.kubeconfigs.clone(), self.seeds.clone());
        let executor = Executor { store, driver: &driver, report, interrupt, timeout };
        let mut outcome = tokio::select! {
            biased;
            outcome = executor.run() => outcome,
            never = claim.watch() => never,
        };

        let activity = if outcome.is_ok() { Activity::Finished } else { Activity::Stopped };
        let position = store.state().position();
        let consent = store.state().consent.clone();
        let (view, back, ()) = tokio::join!(
            driver.fleet.look_at_all(),
            returned(&driver.fleet, &consent),
            claim.release(position, activity)
        );
        if let Err(error) = lift_fences(store, &back) {
            outcome = outcome.and(Err(Halt::Unrecorded(error.to_string())));
        }
        if let Err(Halt::TimedOut { obstacle, .. }) = &mut outcome {
            let book = &store.state().run.plan;
            let members = book.control_planes().map(|(node, _)| node);
            obstacle.reconsider(&view, members.filter(|node| !consent.fenced.contains(*node)));
        }
        let has_given_up =
            outcome.as_ref().is_err_and(Halt::has_given_up) && claim.rival().is_none();
        let outcome = outcome.map_err(|halt| (self.way_on(&halt, &store.state()), halt));
        Ok(Ending { exit: self.console.end(outcome, store, &view)?, has_given_up })
    }

    /// A step knows neither what its run is for, nor how reip was called.
    fn way_on(&self, halt: &Halted<Runbook>, state: &State<Runbook>) -> Advice {
        let mut advice = halt.advice();
        let can_go_back = state.run.plan.is_a_move() && end::first_move(state).is_some();
        if !can_go_back {
            advice = advice.without_rollback();
        }
        self.again(&state.consent).complete(advice)
    }
}

/// A fence ends when the machine is seen again. The run has passed over that machine's steps.
pub(super) fn lift_fences(
    store: &Store<Runbook>,
    back: &BTreeSet<NodeName>,
) -> Result<(), StoreError> {
    if back.is_disjoint(&store.state().consent.fenced) {
        return Ok(());
    }
    store.update(|state| {
        back.iter().for_each(|node| state.consent.lift_fence(node));
        state.needs_new_plan = true;
    })
}
