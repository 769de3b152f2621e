//! Taking a move back.

use std::process::ExitCode;

use super::apply::search_kubernetes;
use super::recovery::{self, Takeover};
use super::{Context, done};
use crate::engine::Run;
use crate::mapping::Mapping;
use crate::model::{Outcome, ROLLBACK, refuse};
use crate::state::Store;
use crate::talos_move::plan::recovery::back;
use crate::talos_move::plan::{Options, Strategy};
use crate::talos_move::runbook::{ConfigStage, Purpose, Runbook};

impl Context<'_> {
    pub async fn rollback(
        &self,
        store: &Store<Runbook>,
        options: Options,
        strategy: Option<Strategy>,
    ) -> Outcome {
        let state = store.state().clone();
        let Some(moved) = state.runs().find(|run| run.plan.purpose == Purpose::Move) else {
            refuse!("{} holds no move to roll back", self.state_file.display());
        };
        if is_moving_ranges_back(&state.run) {
            refuse!(
                "the ranges are on their way back already, which the configs no longer show. Run `reip resume`"
            );
        }
        let mut inspection = self.inspect_for_recovery(Some(&state), None).await?;
        // Nodes and Services will be recreated, and may have come to own more since.
        if moves_ranges(moved) {
            search_kubernetes(&mut inspection, &Mapping::default()).await;
        }
        let inventory = &inspection.inventory;
        self.up_to_date(&state, inventory.mark.as_ref())?;
        let (origin, conflicts) =
            recovery::destination(store, (&state, &moved.plan), ConfigStage::Original, inventory)?;
        let consent = self.consent.clone();
        let (carry, spare) = (options.carry || was_carried(moved), origin.spare());
        let options = Options { carry, spare, ..options };
        let mut plan = back(inventory, &origin, &consent, options, strategy);
        plan.add(conflicts);
        self.console.show(&state.cluster, &plan)?;
        let takeover = if plan.work.is_none() && plan.blockers() == 0 {
            done::works(inventory, &moved.plan, &consent)?;
            self.console.nothing_to_do("the nodes have their original configs")?;
            if state.run.is_finished() {
                return Ok(ExitCode::SUCCESS);
            }
            Takeover::idle(Purpose::Rollback, &moved.plan, consent)
        } else {
            let work = recovery::approved(&plan, ROLLBACK, &consent)?;
            self.confirm(&format!("Roll cluster {} back?", state.cluster.name), &inspection)
                .await?;
            Takeover::new(work, consent)
        };
        Ok(self.take_over(takeover, Some(store), inventory).await?.exit)
    }
}

fn is_moving_ranges_back(run: &Run<Runbook>) -> bool {
    run.plan.purpose == Purpose::Rollback && !run.is_finished() && moves_ranges(run)
}

fn moves_ranges(run: &Run<Runbook>) -> bool {
    run.plan
        .kubernetes
        .as_ref()
        .is_some_and(|desired| desired.pods.change() || desired.services.change())
}

pub fn awaits_carry(run: &Run<Runbook>) -> bool {
    run.plan.carry_step().is_some() && !was_carried(run)
}

fn was_carried(run: &Run<Runbook>) -> bool {
    run.plan.carry_step().is_some_and(|step| run.journal.iter().any(|entry| entry.step == step))
}
