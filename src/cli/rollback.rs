//! `reip rollback`.

use anyhow::anyhow;

use super::flags::{Common, Limits, Pace};
use super::{Outcome, Stop, capi, plan, recovery, runtime, session};
use crate::job::Job;
use crate::plan::{Options, recovery::rollback};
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
        let origin = recovery::destination(&store, &state, &moved.plan, Edition::Original)?;
        let survey = recovery::survey(&common, &talosconfig, Some(&state), None).await?;
        let consent = limits.consent(&state.consent, &survey.inventory);

        let spare = origin.spare();
        let options = pace.options(Options {
            carry: carry || was_carried(moved),
            spare,
            ..Options::default()
        });
        let plan = rollback(&survey.inventory, &origin, &consent, options);
        plan::show(&common, &state.cluster, &plan)?;
        if plan.work.is_none() && plan.blockers() == 0 {
            // An unfinished run must not be resumed after this.
            let idle =
                Runbook { purpose: Purpose::Rollback, phases: Vec::new(), ..moved.plan.clone() };
            if !state.run.is_finished() {
                store.update(|state| state.take_over(idle)).map_err(Stop::refused)?;
            }
            return plan::nothing_to_do(&common, "the nodes have their original configs");
        }
        let work = recovery::approved(&plan)?;
        common.confirm(&format!("Roll cluster {} back?", state.cluster.name))?;
        recovery::take_over(&store, &work, consent, Vec::new()).map_err(Stop::refused)?;
        session::execute(&store, &talosconfig, &common, &limits).await
    })
}

fn is_moving_ranges_back(run: &Run<Runbook>) -> bool {
    let aim = run.plan.kubernetes.as_ref();
    run.plan.purpose == Purpose::Rollback
        && !run.is_finished()
        && aim.is_some_and(|aim| aim.pods.change() || aim.services.change())
}

/// The number of the step at which the machines are carried.
pub fn carry_step(run: &Run<Runbook>) -> Option<usize> {
    let is_carry = |step: &Step| matches!(step, Step::Operator { tasks } if tasks.iter().any(|task| matches!(task, Task::Carry { .. })));
    run.plan.steps().position(is_carry).map(|index| index + 1)
}

pub fn was_carried(run: &Run<Runbook>) -> bool {
    carry_step(run).is_some_and(|step| run.journal.iter().any(|entry| entry.step == step))
}
