//! Going on with the run in a state file.

use super::recovery::{self, Takeover};
use super::{Context, Ending, rollback};
use crate::engine::Consent;
use crate::model::text::list;
use crate::model::{Activity, Mark, Stop, refuse};
use crate::state::snapshot::Snapshot;
use crate::state::{State, Store, StoreError};
use crate::talos_move::drive::Marks;
use crate::talos_move::inspect::Fleet;
use crate::talos_move::plan::recovery::toward;
use crate::talos_move::plan::{Finding, Options};
use crate::talos_move::runbook::{ConfigStage, Runbook};

impl Context<'_> {
    pub async fn resume(&self, store: &Store<Runbook>, take_over: bool) -> Result<Ending, Stop> {
        let state = store.state().clone();
        self.bind(&state).await?;
        let book = &state.run.plan;
        let run = format!("the {} of cluster {}", book.purpose, state.cluster.name);
        let Some((number, step)) = state.run.next_step() else {
            return self.console.nothing_to_do(&format!("{run} is finished")).map(Ending::from);
        };
        check_folder(store).map_err(Stop::refused)?;
        let marks = Marks::new(&self.talosconfig.credentials, book);
        let (consent, mark) = tokio::join!(self.consent_within(&state), marks.newest());
        let (consent, mark) = (consent?, mark.as_ref());
        let is_lost_copy = |mark: &Mark| {
            take_over && mark.begun == state.begun() && mark.activity != Activity::Finished
        };
        self.up_to_date(&state, mark.filter(|mark| !is_lost_copy(mark)))?;

        let has_snapshot = state.baselines().next().is_some();
        if take_over || book.must_be_planned_anew(&consent.fenced, has_snapshot) {
            return self.plan_anew(store, consent).await;
        }
        self.console
            .confirm(&format!("Resume {run} at step {number}, \"{}\"?", step.title(book)))?;
        if mark.is_none() && state.earlier_runs.is_empty() {
            self.not_moved_by_others(&state, number).await?;
        }
        let claim = self.claim(&state, book, mark).await?;
        let adopt = |state: &mut State<Runbook>| {
            state.run.plan.pass_over(&consent.fenced);
            (state.consent, state.turn) = (consent, Some(claim.turn()));
        };
        store.update(adopt).map_err(Stop::refused)?;
        self.execute(store, claim).await
    }

    /// Plans the rest from what the nodes show, for a run whose own steps no longer fit.
    async fn plan_anew(&self, store: &Store<Runbook>, consent: Consent) -> Result<Ending, Stop> {
        let state = store.state().clone();
        let inspection = self.inspect_for_recovery(Some(&state), None).await?;
        let inventory = &inspection.inventory;
        let (end, conflicts) =
            recovery::destination(store, (&state, &state.run.plan), ConfigStage::Final, inventory)?;
        let options = Options {
            carry: rollback::awaits_carry(&state.run),
            spare: end.spare(),
            ..Options::default()
        };
        let mut plan = toward(inventory, &end, &consent, options);
        plan.add(conflicts);
        self.console.show(&state.cluster, &plan)?;
        let work = recovery::approved(&plan)?;
        self.confirm(&format!("Finish the {} this way?", plan.purpose), &inspection).await?;
        self.take_over(Takeover { work, consent, data: Vec::new() }, Some(store), inventory).await
    }

    /// Without a mark, as after a run of an earlier release, the configs must show it.
    async fn not_moved_by_others(&self, state: &State<Runbook>, next: usize) -> Result<(), Stop> {
        let view = Fleet::new(&self.talosconfig.credentials, &state.run.plan).look_at_all().await;
        match state.run.plan.moved_ahead(next, &view)[..] {
            [] => Ok(()),
            ref nodes => refuse!(
                "{} is out of date, so nothing was changed. It is at step {next}, and the move has already reached {}. Go \
             on with the newer copy. If that is lost, run `reip resume --take-over`, which plans the rest anew",
                self.state_file.display(),
                list(nodes)
            ),
        }
    }

    /// A fenced node has been passed over, so it cannot simply come back in.
    async fn consent_within(&self, state: &State<Runbook>) -> Result<Consent, Stop> {
        let book = &state.run.plan;
        if let Some(node) =
            self.consent.fenced.iter().find(|node| !book.machines.contains_key(node))
        {
            refuse!("--fenced {node}: the nodes are {}", list(book.machines.keys()));
        }
        let (fleet, mut consent) =
            (Fleet::new(&self.talosconfig.credentials, book), self.consent.clone());
        consent.wipe |= state.consent.wipe;
        consent.fenced.extend(state.consent.fenced.clone());
        for node in consent.fenced.clone() {
            if fleet.look(&node).await.live().is_some() {
                refuse!("{}. Switch it off first", Finding::FencedButUp { node });
            }
        }
        Ok(consent)
    }
}

/// Finds a half-copied folder now, rather than with etcd down to one member.
fn check_folder(store: &Store<Runbook>) -> Result<(), StoreError> {
    let state = store.state();
    for (node, machine) in &state.run.plan.machines {
        machine.configs.values().try_for_each(|digest| store.config(node, *digest).map(drop))?;
    }
    let mut snapshots = state.baselines().map(|backup| store.folder().join(&backup.file));
    snapshots
        .find(|path| Snapshot::open(path).is_err())
        .map_or(Ok(()), |path| Err(StoreError::Incomplete(path)))
}
