//! Going on with the run in a state file: by its own steps while they fit, and else by a new plan.

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::anyhow;

use super::run::lift_fences;
use super::{Context, Ending, Wanted, done, end, losses};
use crate::engine::{Cause, Job};
use crate::model::{Consent, NodeName, Observation, Stop, Verb, View, list, refuse};
use crate::state::snapshot::Snapshot;
use crate::state::{State, Store, StoreError};
use crate::talos_move::inspect::{ControlPlanes, Fleet, returned};
use crate::talos_move::plan::{Finding, Options, Order, USUAL_BOOT};
use crate::talos_move::runbook::{ConfigStage, Machine, Runbook, Step, is_outrun};

impl Context<'_> {
    /// With a mapping, the move gets a new destination.
    pub async fn resume(&self, wanted: Option<Wanted>, options: Options) -> Result<Ending, Stop> {
        let store = self
            .open_state()?
            .ok_or_else(|| Stop::refused(StoreError::Absent(self.state_file.into())))?;
        let state = store.state().clone();
        let wanted = wanted.filter(|wanted| wanted.record() != state.mapping);
        if wanted.iter().any(|wanted| wanted.saved.is_some()) {
            refuse!(
                "that plan, with its patches as they are now, is not the one that this run began with, so nothing was \
                 changed. Run `reip resume` to go on with the run as it was approved"
            );
        }
        self.bind(&state).await?;
        let book = &state.run.plan;
        let run = format!("the {} of cluster {}", book.purpose, state.cluster.name);
        if end::unfinished(&state).is_none() {
            if wanted.is_some() {
                refuse!(
                    "{run} is finished. To move it again, run `reip apply` with a mapping from its current addresses"
                );
            }
            self.still_works(&state).await?;
            done::nothing_is_left(&state)?;
            return self.console.nothing_to_do(&format!("{run} is finished")).map(Ending::from);
        }
        check_folder(store).map_err(Stop::refused)?;
        let (members, fleet) =
            (ControlPlanes::of(&self.computer, book), Fleet::new(&self.computer, book));
        let (consent, mark, view) =
            tokio::join!(self.consent_within(store), members.mark(), fleet.look_at_all());
        let (mut consent, mark) = (consent?, mark.as_ref());
        self.up_to_date(&state, mark, (Verb::Resume, options.take_over))?;

        let is_asked = wanted.is_some() || options.take_over || !options.may_choose_strategy;
        let next = state.run.next_step().filter(|_| !is_asked && fits(store, &consent, &view));
        let Some((number, step)) = next else {
            return self.plan_again(&state, wanted, options, consent).await;
        };
        if !book.is_a_move() {
            losses::still_as_planned(&state, &view)
                .map_err(|stop| self.again(&consent).complete_stop(stop))?;
        } else if state.run.has_stopped_for(Cause::Loss) {
            consent = self.offer_losses(store, consent).await?;
        }
        if !book.steps().skip(number - 1).any(|step| *step == Step::Verify) {
            self.still_works(&state).await?;
        }
        self.console
            .confirm(&format!("Resume {run} at step {number}, \"{}\"?", book.title(step)))?;
        if mark.is_none() && state.earlier_runs.is_empty() {
            self.not_moved_by_others(&state, number).await?;
        }
        let claim = self.claim(&state, book, mark, &[]).await?;
        let adopt = |state: &mut State<Runbook>| {
            state.run.plan.pass_over(&consent.fenced);
            (state.consent, state.turn) = (consent, Some(claim.turn()));
        };
        store.update(adopt).map_err(Stop::refused)?;
        let ending = self.execute(store, claim).await?;
        if ending.exit == ExitCode::SUCCESS {
            done::nothing_is_left(&store.state())?;
        }
        Ok(ending)
    }

    async fn plan_again(
        &self,
        state: &State<Runbook>,
        wanted: Option<Wanted>,
        options: Options,
        consent: Consent,
    ) -> Result<Ending, Stop> {
        let (run, book) = (&state.run, &state.run.plan);
        let gather = |order| {
            self.gather_within(order, wanted.clone().unwrap_or_default(), options, consent.clone())
        };
        if book.is_a_move() || run.is_finished() || wanted.is_some() {
            return self.run(gather(Order::Resume).await?, USUAL_BOOT).await;
        }
        let rescue = || Order::Rescue { data_from: None, rebuild: false };
        let restore = Order::Restore { snapshot: None, from_another_cluster: false };
        let restores = run.open_steps().any(|step| matches!(step, Step::Recover { .. }));
        let input = gather(if restores { restore } else { rescue() }).await?;
        // The yes to a recovery was for the data as it was then.
        let more = input.plan().await.losses().into_iter().find(|loss| !consent.covers(loss));
        match more {
            None => self.run(input, USUAL_BOOT).await,
            // The copy that went further may have restored etcd, which has then taken writes.
            Some(_) if options.take_over => self.run(gather(rescue()).await?, USUAL_BOOT).await,
            Some(loss) => {
                let cause = anyhow!("if the {} goes on, {loss}. Nothing was changed", book.purpose);
                let stop = losses::plan_again(Stop::refused(cause), book.purpose);
                Err(self.again(&consent).complete_stop(stop))
            }
        }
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
        let state = store.state().clone();
        let nodes =
            BTreeSet::from_iter(state.runs().flat_map(|run| run.plan.machines.keys()).cloned());
        let State { consent: earlier, run, .. } = state;
        if let Some(node) = (&self.consent.fenced - &earlier.fenced).difference(&nodes).next() {
            refuse!("--fenced {node}: the nodes are {}", list(&nodes));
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

/// Whether the open steps can still lead to the end.
fn fits(store: &Store<Runbook>, consent: &Consent, view: &View) -> bool {
    let (state, fenced) = (store.state(), &consent.fenced);
    let (run, book) = (&state.run, &state.run.plan);
    // A new plan needs every other node. Until they answer, the run's own steps wait for them.
    let others = view.iter().filter(|(node, _)| !fenced.contains(*node));
    let is_member =
        |node: &NodeName| book.machines.get(node).is_some_and(Machine::is_control_plane);
    // A worker may have no certificate until etcd is back.
    let has_no_etcd = view.values().filter_map(Observation::live).all(|own| !own.etcd.has_data);
    let others = others.filter(|(node, _)| is_member(node) || !has_no_etcd);
    let others: Option<Vec<_>> = others.map(|(_, seen)| seen.live()).collect();
    let has_quorum = others.iter().flatten().any(|live| live.etcd.is_serving());
    let lost = book.control_planes().filter(|(node, _)| fenced.contains(*node)).count();
    let is_serving = view.values().filter_map(Observation::live).any(|live| live.etcd.is_serving());
    // A recovery has been planned without those nodes, and a move survives the loss of one.
    let has_lost_quorum =
        book.is_a_move() && lost >= 2 && !is_serving && !run.has_stopped_for(Cause::Task);
    !(state.needs_new_plan
        || (has_lost_quorum && *fenced != state.consent.fenced)
        || run.next_step().is_some_and(|(_, step)| *step == Step::PlanTheRest)
        || book.must_be_planned_anew(fenced, state.baselines().next().is_some())
        || (has_quorum && ends_on_a_lost_endpoint(store, book, consent))
        || (others.is_some() && is_outrun(run, consent, view)))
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
