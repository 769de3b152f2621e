//! `reip rollback`.

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::anyhow;

use super::flags::{Common, Limits, Pace};
use super::recovery::{self, Takeover};
use super::{Outcome, Stop, capi, guard, plan, runtime};
use crate::job::Job;
use crate::plan::{Options, Work, recovery::toward};
use crate::runbook::{Edition, Purpose, Runbook, Step, Task};
use crate::state::{Run, Store};

/// Take the nodes back to their original addresses and configs, keeping what was written meanwhile
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  reip rollback\n  reip rollback --carry")]
pub struct Args {
    /// The machines must be moved back by hand [default: if they were carried here]
    #[arg(long)]
    carry: bool,

    #[command(flatten)]
    pace: Pace,

    #[command(flatten)]
    common: Common,

    #[command(flatten)]
    limits: Limits,
}

pub fn run(Args { carry, pace, common, limits }: Args) -> Outcome {
    runtime::block_on(common.verbose, async {
        if capi::stateful::applies(&common) {
            return capi::stateful::rollback(&common, &limits).await;
        }
        let store = Store::<Runbook>::open(&common.state).map_err(Stop::refused)?;
        let (state, talosconfig) = (store.state().clone(), common.talosconfig()?);
        let Some(moved) = state.runs().find(|run| run.plan.purpose == Purpose::Move) else {
            return Err(Stop::refused(anyhow!(
                "{} holds no move to roll back",
                common.state.display()
            )));
        };
        if is_moving_ranges_back(&state.run) {
            return Err(Stop::refused(anyhow!(
                "the ranges are on their way back already, which the configs no longer show. Run `reip resume`"
            )));
        }
        let survey = recovery::survey(&common, &talosconfig, Some(&state), None).await?;
        let inventory = &survey.inventory;
        guard::up_to_date(&common.state, &state, inventory.mark.as_ref())?;
        let (origin, conflicts) =
            recovery::destination(&store, (&state, &moved.plan), Edition::Original, inventory)?;
        let consent = limits.consent(&state.consent, inventory);
        let (carry, spare) = (carry || was_carried(moved), origin.spare());
        let options = pace.options(Options { carry, spare, ..Options::default() });
        let mut plan = toward(inventory, &origin, &consent, options);
        plan.add(conflicts);
        plan::show(&common, &state.cluster, &plan)?;
        let work = if plan.work.is_none() && plan.blockers() == 0 {
            plan::nothing_to_do(&common, "the nodes have their original configs")?;
            if state.run.is_finished() {
                return Ok(ExitCode::SUCCESS);
            }
            // The unfinished run must not be resumed after this, nor stay marked on the cluster.
            let runbook =
                Runbook { purpose: Purpose::Rollback, phases: Vec::new(), ..moved.plan.clone() };
            Work { runbook, configs: BTreeMap::new() }
        } else {
            let work = recovery::approved(&plan)?;
            guard::confirm(&common, &format!("Roll cluster {} back?", state.cluster.name), &survey)
                .await?;
            work
        };
        let takeover = Takeover { work, consent, data: Vec::new() };
        Ok(takeover.execute(Some(&store), inventory, &talosconfig, &common, &limits).await?.exit)
    })
}

fn is_moving_ranges_back(run: &Run<Runbook>) -> bool {
    let aim = run.plan.kubernetes.as_ref();
    run.plan.purpose == Purpose::Rollback
        && !run.is_finished()
        && aim.is_some_and(|aim| aim.pods.change() || aim.services.change())
}

/// The number of the step at which the machines are carried.
fn carry_step(run: &Run<Runbook>) -> Option<usize> {
    let is_carry = |step: &Step| matches!(step, Step::Operator { tasks } if tasks.iter().any(|task| matches!(task, Task::Carry { .. })));
    run.plan.steps().position(is_carry).map(|index| index + 1)
}

pub fn awaits_carry(run: &Run<Runbook>) -> bool {
    carry_step(run).is_some() && !was_carried(run)
}

fn was_carried(run: &Run<Runbook>) -> bool {
    carry_step(run).is_some_and(|step| run.journal.iter().any(|entry| entry.step == step))
}
