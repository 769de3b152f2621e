//! Going on with the run in a state file.

use std::process::ExitCode;

use anyhow::anyhow;

use super::recovery::{self, Takeover};
use super::run::lift_fences;
use super::{Context, Ending, Wanted, done, losses, rollback};
use crate::engine::{Cause, Job};
use crate::mapping::Mapping;
use crate::model::text::list;
use crate::model::{Activity, Consent, Mark, NodeName, RESCUE, RESUME, Stop, advice, refuse};
use crate::state::snapshot::Snapshot;
use crate::state::{State, Store, StoreError};
use crate::talos_move::drive::Marks;
use crate::talos_move::inspect::{Fleet, answering, returned};
use crate::talos_move::plan::recovery::{Destination, Redirect, onward, toward};
use crate::talos_move::plan::{Finding, Options, Request};
use crate::talos_move::runbook::{ConfigStage, Purpose, Runbook, Step};

impl Context<'_> {
    /// With a mapping, the move gets a new destination.
    pub async fn resume(
        &self,
        store: &Store<Runbook>,
        wanted: Option<&Wanted>,
        take_over: bool,
    ) -> Result<Ending, Stop> {
        let state = store.state().clone();
        self.bind(&state).await?;
        let book = &state.run.plan;
        let run = format!("the {} of cluster {}", book.purpose, state.cluster.name);
        let Some((number, step)) = state.run.next_step() else {
            if wanted.is_some_and(|wanted| wanted.record() != state.mapping) {
                refuse!(
                    "{run} is finished. To move it again, run `reip apply` with a mapping from its current addresses"
                );
            }
            self.still_works(&state).await?;
            done::left_open(&state)?;
            return self.console.nothing_to_do(&format!("{run} is finished")).map(Ending::from);
        };
        check_folder(store).map_err(Stop::refused)?;
        let marks = Marks::new(&self.computer, book);
        let (consent, mark) = tokio::join!(self.consent_within(store), marks.newest());
        let (mut consent, mark) = (consent?, mark.as_ref());
        let is_lost_copy = |mark: &Mark| {
            take_over && mark.begun == state.begun() && mark.activity != Activity::Finished
        };
        self.up_to_date(&state, mark.filter(|mark| !is_lost_copy(mark)))?;

        let has_snapshot = state.baselines().next().is_some();
        if let Some(wanted) = wanted.filter(|wanted| wanted.record() != state.mapping) {
            return self.redirect(store, consent, wanted).await;
        }
        let is_move = matches!(book.purpose, Purpose::Move | Purpose::Rollback);
        let needs_new_plan = store.state().needs_new_plan;
        if needs_new_plan && !is_move {
            let cause =
                anyhow!("a node that {run} has left out is on again, so nothing was changed");
            return Err(losses::plan_again(Stop::refused(cause), book.purpose));
        }
        if take_over
            || needs_new_plan
            || *step == Step::PlanTheRest
            || book.must_be_planned_anew(&consent.fenced, has_snapshot)
            || (ends_on_a_lost_endpoint(store, book, &consent)
                && self.has_quorum_without(book, &consent).await)
        {
            return self.plan_anew(store, consent).await;
        }
        if !is_move {
            losses::still_as_planned(
                &state,
                &Fleet::new(&self.computer, book).look_at_all().await,
            )?;
        } else if state.run.has_stopped_for(Cause::Loss) {
            consent = self.offer_losses(store, consent).await?;
        }
        if !book.steps().skip(number - 1).any(|step| *step == Step::Verify) {
            self.still_works(&state).await?;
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
        let ending = self.execute(store, claim).await?;
        if ending.exit == ExitCode::SUCCESS {
            done::left_open(&state)?;
        }
        Ok(ending)
    }

    /// A new plan needs that, and every other node. Until then the run's own steps lead there.
    async fn has_quorum_without(&self, book: &Runbook, consent: &Consent) -> bool {
        let view = Fleet::new(&self.computer, book).look_at_all().await;
        let others = view.iter().filter(|(node, _)| !consent.fenced.contains(*node));
        let others: Option<Vec<_>> = others.map(|(_, seen)| seen.live()).collect();
        others.is_some_and(|all| all.iter().any(|live| live.etcd.is_serving()))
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
        let work = recovery::approved(&plan, RESUME, &consent)?;
        self.confirm(&format!("Finish the {} this way?", plan.purpose), &inspection).await?;
        self.take_over(Takeover::new(work, consent), Some(store), inventory).await
    }

    async fn redirect(
        &self,
        store: &Store<Runbook>,
        consent: Consent,
        wanted: &Wanted,
    ) -> Result<Ending, Stop> {
        let (state, Wanted { mapping, patches, .. }) = (store.state().clone(), wanted);
        let first = state.runs().find(|run| run.plan.purpose == Purpose::Move);
        let Some(first) = first.filter(|_| state.run.plan.purpose == Purpose::Move) else {
            let refusal = anyhow!(
                "only a move can get a new destination, and this is a {}",
                state.run.plan.purpose
            );
            let next = advice!(
                "Finish it with {}. If it cannot finish, {} says what stands in the way.",
                RESUME,
                RESCUE
            );
            return Err(Stop::refused(refusal).advising(next));
        };
        let mut inspection = self.inspect_for_recovery(Some(&state), Some(mapping)).await?;
        let ends = first.plan.machines.values().map(|machine| mapping.after(machine.from));
        let free = ends.filter(|end| inspection.inventory.holder(*end).is_none()).collect();
        inspection.inventory.occupied = answering(&self.computer, free).await;
        let inventory = &inspection.inventory;
        let end = |book, stage| recovery::destination(store, (&state, book), stage, inventory);
        let (origin, conflicts) = end(&first.plan, ConfigStage::Original)?;
        let (planned, _) = end(&state.run.plan, ConfigStage::Final)?;
        let earlier = Mapping::parse("the state file", state.mapping.pairs.join("\n").as_bytes())
            .unwrap_or_default();
        let redirect =
            Redirect { origin: &origin, planned: &planned, earlier: &earlier, mapping, patches };
        let (book, configs) = redirect
            .runbook()
            .map_err(|finding| Stop::refused(finding.clone()).advising(finding.fix()))?;

        let end = Destination { book: &book, configs, ..planned.clone() };
        let options = Options {
            carry: rollback::awaits_carry(&state.run),
            spare: end.spare(),
            ..Options::default()
        };
        let mut plan = onward(Request { inventory, mapping, patches, options }, &end, &consent);
        plan.add(conflicts);
        self.console.show(&state.cluster, &plan)?;
        let work = recovery::approved(&plan, RESUME, &consent)?;
        self.confirm(
            &format!("Take cluster {} to these addresses instead?", state.cluster.name),
            &inspection,
        )
        .await?;
        let takeover = Takeover { mapping: Some(wanted.record()), ..Takeover::new(work, consent) };
        self.take_over(takeover, Some(store), inventory).await
    }

    /// Without a mark, as after a run of an earlier release, the configs must show it.
    async fn not_moved_by_others(&self, state: &State<Runbook>, next: usize) -> Result<(), Stop> {
        let view = Fleet::new(&self.computer, &state.run.plan).look_at_all().await;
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

    /// The fences of this run, and those given now.
    async fn consent_within(&self, store: &Store<Runbook>) -> Result<Consent, Stop> {
        let State { consent: earlier, run, .. } = store.state().clone();
        let is_known = |node: &&NodeName| {
            run.plan.machines.contains_key(*node) || earlier.fenced.contains(*node)
        };
        if let Some(node) = self.consent.fenced.iter().find(|node| !is_known(node)) {
            refuse!("--fenced {node}: the nodes are {}", list(run.plan.machines.keys()));
        }
        let mut consent = Consent { wipe: earlier.wipe || self.consent.wipe, ..earlier };
        consent.image = self.consent.image.clone().or(consent.image);
        consent.fenced.extend(self.consent.fenced.clone());
        let back = returned(&Fleet::new(&self.computer, &run.plan), &consent).await;
        lift_fences(store, &back).map_err(Stop::refused)?;
        if let Some(node) = back.intersection(&self.consent.fenced).next().cloned() {
            let finding = Finding::FencedButUp { node };
            return Err(Stop::refused(finding.clone()).advising(finding.fix()));
        }
        back.iter().for_each(|node| consent.lift_fence(node));
        Ok(consent)
    }
}

/// A worker that boots with such a config gets no certificate, and is out of reach for good.
fn ends_on_a_lost_endpoint(store: &Store<Runbook>, book: &Runbook, consent: &Consent) -> bool {
    let (lost, others): (Vec<_>, Vec<_>) =
        book.machines.iter().partition(|(node, _)| consent.fenced.contains(*node));
    let is_lost = |address| lost.iter().any(|(_, machine)| machine.addresses().contains(&address));
    let configs = others.iter().filter_map(|(node, machine)| {
        store.config(node, *machine.configs.get(&ConfigStage::Final)?).ok()
    });
    configs.filter_map(|config| config.settings().endpoint_address()).any(is_lost)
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
