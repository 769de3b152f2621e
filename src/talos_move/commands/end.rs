//! Naming a command's destination: which end of which run in the state file, if any.

use std::path::Path;

use anyhow::anyhow;

use super::Wanted;
use crate::engine::Run;
use crate::mapping::Mapping;
use crate::model::{Consent, NodeName, Stop, advice, refuse};
use crate::state::{self, MappingRecord, State, Store, StoreError};
use crate::talos_move::inventory::{Inventory, Node};
use crate::talos_move::plan::{End, Options, Order, Recovery};
use crate::talos_move::runbook::{ConfigStage, Machine, Purpose, Runbook};

/// The run that has the original configs.
pub fn first_move(state: &State<Runbook>) -> Option<&Run<Runbook>> {
    state.runs().find(|run| run.plan.purpose == Purpose::Move).filter(|_| !state.began_midway)
}

/// The run that `resume` is to finish.
pub fn unfinished(state: &State<Runbook>) -> Option<&Run<Runbook>> {
    let postponed =
        state.earlier_runs.iter().rfind(|run| state.is_postponed && run.plan.is_a_move());
    Some(&state.run).filter(|run| !run.is_finished()).or(postponed)
}

/// What can be refused without a look at the cluster.
pub fn check(order: &Order, file: &Path, state: Option<&State<Runbook>>) -> Result<(), Stop> {
    if *order != Order::Rollback {
        return Ok(());
    }
    let state = state.ok_or_else(|| Stop::refused(StoreError::Absent(file.into())))?;
    let (run, file) = (&state.run, file.display());
    if first_move(state).is_none() {
        return Err(lacks_the_beginning(state, &format!("{file} holds no move to roll back")));
    }
    if run.plan.purpose == Purpose::Rollback && !run.is_finished() && run.plan.moves_ranges() {
        refuse!(
            "the ranges are on their way back already, which the configs no longer show. Run `reip resume`"
        );
    }
    Ok(())
}

fn lacks_the_beginning(state: &State<Runbook>, refusal: &str) -> Stop {
    let why = if state.began_midway {
        ", since it began with --take-over and lacks the original configs"
    } else {
        ""
    };
    let next = advice!(
        "Finish it with `reip resume`, or if that cannot, with `reip rescue`. After that, `reip apply MAPPING` moves \
         the cluster from where it is."
    );
    Stop::refused(anyhow!("{refusal}{why}")).advising(next)
}

/// Also sets the options that follow from that run.
pub fn of(
    Recovery { order, consent: Consent { fenced, .. }, .. }: &Recovery,
    wanted: &Wanted,
    store: Option<&Store<Runbook>>,
    inventory: &Inventory,
    options: &mut Options,
) -> Result<Option<End>, Stop> {
    let Some(store) = store else { return Ok(None) };
    let state = &*store.state();
    let history = Vec::from_iter(state.runs().map(|run| &run.plan));
    let load = |node: &NodeName, digest| store.config(node, digest);
    let end = |run: &Run<Runbook>, stage| {
        End::of((&run.plan, stage), &history, inventory, load).map_err(Stop::refused)
    };
    let (first, current) = (first_move(state), unfinished(state));
    // An outdated journal does not know of the carry.
    let is_outdated = options.take_over;
    let is_there = |run: &Run<Runbook>| {
        has_begun_the_carry(run) || (is_outdated && !has_not_left(&run.plan, inventory))
    };
    let was_carried = |run: &Run<Runbook>| run.plan.carry_step().is_some() && is_there(run);
    let awaits_carry = |run: &Run<Runbook>| run.plan.carry_step().is_some() && !is_there(run);
    let chosen = match order {
        Order::Apply => None,
        Order::Rollback => {
            options.carry |=
                state.runs().any(|run| run.plan.purpose == Purpose::Move && was_carried(run));
            first.map(|run| end(run, ConfigStage::Original))
        }
        Order::Resume if !wanted.is_empty() => {
            let Some((first, current)) =
                first.zip(current.filter(|run| run.plan.purpose == Purpose::Move))
            else {
                return Err(lacks_the_beginning(state, "this run cannot get a new destination"));
            };
            options.carry = awaits_carry(current);
            let replaced =
                Mapping::parse("the state file", state.mapping.pairs.join("\n").as_bytes());
            let planned = end(current, ConfigStage::Final)?;
            Some(
                end(first, ConfigStage::Original)
                    .map(|own| own.replacing(replaced.unwrap_or_default(), &planned)),
            )
        }
        Order::Resume => {
            options.carry = current.is_some_and(awaits_carry);
            current.map(|run| end(run, ConfigStage::Final))
        }
        Order::Restore { .. } | Order::Rescue { .. } if state.run.is_finished() => {
            // Only a machine that was fenced, and is back, has yet to get to the end of that run.
            let mut rest = Runbook { purpose: Purpose::Rescue, ..state.run.plan.clone() };
            rest.machines.retain(|name, machine| {
                let is_behind = |node: &Node| {
                    machine.knows(node.live.running)
                        && !machine.is(node.live.running, &[ConfigStage::Final])
                };
                inventory.nodes.iter().any(|node| node.name == *name && is_behind(node))
            });
            let history = [&history[..], &[&rest]].concat();
            let end = || {
                End::of((&rest, ConfigStage::Final), &history, inventory, load)
                    .map_err(Stop::refused)
            };
            (!rest.machines.is_empty()).then(end)
        }
        Order::Restore { .. } | Order::Rescue { .. } => {
            let (run, is_rescue) = (&state.run, matches!(order, Order::Rescue { .. }));
            // A restore would finish the move, and leave behind a worker that waits for its certificate.
            let is_missed = |(name, machine): (&NodeName, &Machine)| {
                let answers = inventory.nodes.iter().any(|node| node.id == machine.id);
                !(machine.is_control_plane() || answers || fenced.contains(name))
            };
            let stays = is_rescue || run.plan.machines.iter().any(is_missed);
            // A move whose nodes have yet to leave is not begun in a hurry. `resume` goes on with it later.
            let is_early = |first: &&Run<Runbook>| {
                stays && !run.plan.moves_ranges() && has_not_left(&first.plan, inventory)
            };
            let origin = first.filter(|first| {
                run.plan.purpose == Purpose::Move && (awaits_carry(run) || is_early(first))
            });
            match origin {
                _ if !is_on_its_way(&run.plan, inventory) => None,
                Some(first) => Some(end(first, ConfigStage::Original)),
                None => (!awaits_carry(run)).then(|| end(run, ConfigStage::Final)),
            }
        }
    };
    let chosen = chosen.transpose()?;
    options.spare = options.spare.or(chosen.as_ref().and_then(End::spare));
    Ok(chosen)
}

/// No node has got another address than the run knows, as by a new lease.
fn is_on_its_way(book: &Runbook, inventory: &Inventory) -> bool {
    let mut known =
        inventory.nodes.iter().filter_map(|node| Some((node, book.machines.get(&node.name)?)));
    known.all(|(node, machine)| machine.addresses().into_iter().any(|own| node.holds(own)))
}

fn has_not_left(book: &Runbook, inventory: &Inventory) -> bool {
    let mut known =
        inventory.nodes.iter().filter_map(|node| Some((node, book.machines.get(&node.name)?)));
    known.all(|(node, machine)| {
        let runs = |stage| machine.is(node.live.running, &[stage]);
        node.holds(machine.from) && (runs(ConfigStage::Original) || !runs(ConfigStage::Final))
    })
}

fn has_begun_the_carry(run: &Run<Runbook>) -> bool {
    run.plan.carry_step().is_some_and(|step| run.journal.iter().any(|entry| entry.step == step))
}

/// No new plan is made over an unfinished run: its try may be pending, and a dry run would make
/// that permanent.
pub fn finished_state(
    path: &Path,
    mapping: &MappingRecord,
) -> Result<Option<State<Runbook>>, Stop> {
    let state = match state::peek::<Runbook>(path) {
        Ok((state, _)) => state,
        Err(StoreError::Absent(_)) => return Ok(None),
        Err(error) => return Err(Stop::refused(error)),
    };
    if state.run.is_finished() {
        return Ok(Some(state));
    }
    let (which, redirect) = match state.mapping.sha256 == mapping.sha256 {
        true => ("this mapping", ""),
        false => (
            "another mapping",
            " To take it to the addresses of this mapping, run `reip resume MAPPING`.",
        ),
    };
    refuse!(
        "{} holds an unfinished {} of cluster {}, for {which}. See `reip status`, then run `reip resume` or \
         `reip rollback`.{redirect} For another cluster, choose another file with --state",
        path.display(),
        state.run.plan.purpose,
        state.cluster.name,
    )
}

pub fn has_arrived(previous: &State<Runbook>, inventory: &Inventory) -> bool {
    let book = &previous.run.plan;
    let is_there = |node: &Node| {
        book.machines.get(&node.name).is_some_and(|machine| {
            node.holds(machine.to) && machine.is(node.live.running, &[ConfigStage::Final])
        })
    };
    book.purpose == Purpose::Move && inventory.nodes.iter().all(is_there)
}
