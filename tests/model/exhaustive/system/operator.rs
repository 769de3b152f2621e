//! An operator who does what reip's messages say, and knows which machines are dead.

use jiff::Timestamp;
use reip::model::{Activity, Command, Mark, Position, Verb};
use reip::talos_move::plan::Finding;
use reip::talos_move::runbook::{Obstacle, Purpose, Task};

use super::{Label, Move, State, System};
use crate::exhaustive::tool::{Consent, Planned, Recovery, Reip, Stop};
use crate::harm::Harm;
use crate::world::{Addresses, Call, Disk, Etcd, Power, World, index_of, member_index};

/// A move and the recoveries that take over from it. Needing more counts as a dead end.
const RUNS: usize = 4;

impl System {
    /// Tries each command that the advice names.
    pub(super) fn follow_advice(&mut self, state: State, stop: &Stop, moves: &mut Vec<Move>) {
        let commands = stop.advice().commands();
        let offers_resume = commands.iter().any(|command| command.verb == Verb::Resume);
        // A new plan after requests that were merely lost would only use up `RUNS`.
        let survivor = index_of(&state.reip.book.runbook.survivor);
        let is_stuck = matches!(stop.obstacle(), Some(Obstacle::Unremovable { member })
            if !state.world.accepts(survivor, Call::Remove(member_index(*member))));
        for command in &commands {
            let Some(consent) = consent(state, command) else { continue };
            // Where no new plan can be made, `resume` goes on with the steps that it has.
            let anew = if state.reip.book.runbook.is_a_move() {
                Recovery::Onward
            } else {
                Recovery::Rescue
            };
            if is_stuck
                && command.verb == Verb::Resume
                && let Some(to) = self.recover(state, anew, consent)
            {
                moves.push(Move { label: Label::Advised(anew, to.reip.consent), to });
                continue;
            }
            let recovery = match command.verb {
                Verb::Resume if state.reip.must_plan_anew(consent) => Recovery::Onward,
                Verb::Resume => {
                    let world = state.world.with(|world| {
                        stop.obstacle().into_iter().for_each(|obstacle| repair(world, obstacle));
                        fence(world, consent);
                    });
                    let world = self.worlds.intern(world);
                    let reip = self.reips.intern(state.reip.resumed(consent));
                    let to = State { world, reip, ..state };
                    moves.push(Move { label: Label::Resume(consent), to });
                    continue;
                }
                Verb::Restore => Recovery::Restore,
                // Leaving it out where the advice offers more only makes the check stricter.
                Verb::Rollback if !offers_resume => Recovery::Rollback,
                Verb::Rescue if self.scenario.has_moved_already && command.arguments.is_empty() => {
                    Recovery::Rescue
                }
                Verb::Rollback | Verb::Rescue => continue,
            };
            if let Some(to) = self.recover(state, recovery, consent) {
                moves.push(Move { label: Label::Advised(recovery, to.reip.consent), to });
            }
        }
    }

    /// Kills the move, or lets it finish, and runs `reip rollback`.
    pub(super) fn change_of_mind(&mut self, state: State, moves: &mut Vec<Move>) {
        if state.reip.book.earlier.is_some() || state.reip.sending.is_some() {
            return;
        }
        let world = state.world;
        let is_at_rest = self.prospects(world).is_quiet
            && world.clusters[0].leader.is_some()
            && world.nodes().all(|node| !world.reached(node).is_empty());
        let to = self.recover(state, Recovery::Rollback, state.reip.consent);
        let to = to.or_else(|| is_at_rest.then(|| self.harmed(state, Harm::NoWayBack)));
        moves.extend(to.map(|to| Move { label: Label::ChangeOfMind, to }));
    }

    /// The first reip is killed or has ended, and a copy of its state from an earlier step is resumed.
    pub(super) fn second_operator(&mut self, state: State, moves: &mut Vec<Move>) {
        let reip = state.reip;
        let mark = |holder, steps_done| Mark {
            begun: Timestamp::UNIX_EPOCH,
            // The copy has the same turn, and at worst wins the tie.
            turn: 1,
            holder,
            position: Position { earlier_runs: 0, steps_done },
            activity: Activity::Stopped,
            purpose: String::new(),
            computer: String::new(),
            state_file: String::new(),
            updated: Timestamp::UNIX_EPOCH,
            is_asked: false,
            control_planes: Default::default(),
        };
        for done in (0..=reip.steps_done()).filter(|_| reip.book.earlier.is_none()) {
            if self.scenario.ignores_the_mark || !mark(0, reip.marked).overtakes(&mark(1, done)) {
                let reip = self.reips.intern(reip.copied_at(done));
                moves.push(Move { label: Label::OlderCopy(done), to: State { reip, ..state } });
            }
        }
    }

    /// After a refusal, adds the flags that it asks for, or brings back the nodes that it misses.
    fn recover(&mut self, state: State, recovery: Recovery, consent: Consent) -> Option<State> {
        let State { world, reip, .. } = state;
        let is_restore = recovery == Recovery::Restore;
        // Where the run took no snapshot, the operator passes a copy of some node's data.
        let has_data = |node: usize| {
            world.machines[node].disk != Disk::Empty && !world.reached(node).is_empty()
        };
        let has_snapshot = reip.has_snapshot || (is_restore && world.nodes().any(has_data));
        if reip.book.history().len() >= RUNS || (is_restore && !has_snapshot) {
            return None;
        }
        let book = match self.planner.recover(recovery, reip.book, consent, &world, &self.scenario)
        {
            Planned::Book(book) => book,
            Planned::Refused(findings) => {
                let more = findings.iter().try_fold(consent, |consent, finding| match finding {
                    Finding::Unfenced { node, .. } => fencing(&world, consent, index_of(node)),
                    _ => None,
                });
                if more.is_none() {
                    let world =
                        world.with(|world| world.nodes().for_each(|node| bring_back(world, node)));
                    let world = self.worlds.intern(world);
                    return (world != state.world).then_some(State { world, ..state });
                }
                return self.recover(state, recovery, more.filter(|more| *more != consent)?);
            }
        };
        let world = self.worlds.intern(world.with(|world| {
            world.is_given_up |= book.runbook.purpose == Purpose::Restore;
            fence(world, consent);
        }));
        let reip = self.reips.intern(Reip::new(book, consent, has_snapshot));
        let state = State { world, reip, ..state };
        Some(if reip.is_finished() { self.judge_end(state) } else { state })
    }
}

/// `None` if the command would fence a machine that is alive.
fn consent(state: State, command: &Command) -> Option<Consent> {
    let wipe = state.reip.consent.wipe || command.arguments.iter().any(|own| own == "--allow-wipe");
    command.fenced.iter().try_fold(Consent { wipe, ..state.reip.consent }, |consent, node| {
        fencing(&state.world, consent, index_of(node))
    })
}

fn fencing(world: &World, consent: Consent, node: usize) -> Option<Consent> {
    let fenced = consent.fenced | 1 << node;
    world.is_lost(node).then_some(Consent { fenced, ..consent })
}

fn fence(world: &mut World, consent: Consent) {
    for node in world.nodes().filter(|node| consent.fenced >> node & 1 == 1) {
        world.machines[node].etcd = Etcd::Waiting;
        world.machines[node].power = Power::Dead { is_fenced: true };
    }
}

/// What the advice asks for besides a command.
fn repair(world: &mut World, obstacle: &Obstacle) {
    match obstacle {
        Obstacle::Stranger { .. } => world.stranger = Addresses::NONE,
        Obstacle::Silent { node, .. } => bring_back(world, index_of(node)),
        Obstacle::Unhealthy { silent, .. } => {
            silent.iter().for_each(|node| bring_back(world, index_of(node)));
        }
        Obstacle::Tasks(tasks) => {
            for task in tasks {
                if let Task::Carry { machines } = task {
                    world.carry(Addresses::of(machines.iter().map(|(_, to)| *to)));
                }
            }
        }
        _ => {}
    }
}

/// Switches a node on, or gives reip's computer a route to it, or frees its address.
fn bring_back(world: &mut World, node: usize) {
    let machine = &mut world.machines[node];
    match machine.power {
        Power::Off => machine.power = Power::Booting,
        Power::Up if !machine.addresses().meets(world.in_reach) => world.in_reach = Addresses::ALL,
        _ => world.stranger = world.stranger - machine.addresses(),
    }
}
