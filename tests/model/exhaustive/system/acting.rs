//! reip sends the action that it has written down, and hears of it or not.

use reip::talos_move::runbook::{ConfigStage, Purpose};

use super::{Label, Move, State, System};
use crate::exhaustive::tool::{Input, Order};
use crate::harm::Harm;
use crate::intern::Ref;
use crate::world::{Addresses, Call, Config, World, name_of};

impl System {
    pub(super) fn act(&mut self, state: State, is_quiet: bool, moves: &mut Vec<Move>) {
        let sending = state.reip.sending.unwrap();
        let order = sending.judgement.order.unwrap();
        if let Some(harm) = self.forbidden(state, order) {
            return moves.push(Move { label: Label::Refused, to: self.harmed(state, harm) });
        }
        let done = match order {
            _ if sending.is_void => None,
            Order::Call(node, call) => self.answer(state.world, node, call),
            Order::Local => Some(state.world),
            Order::Verify => return moves.push(self.verify(state)),
        };
        let unheard = self.tell(state, Input::HearsNothing).to;
        let Some(world) = done else {
            moves.push(Move { label: Label::Refused, to: unheard });
            return moves
                .extend((is_quiet && !sending.is_void).then(|| self.tell(state, Input::GivesUp)));
        };
        moves.push(self.tell(State { world, ..state }, Input::IsAcknowledged));
        moves.push(Move { label: Label::RequestLost, to: unheard });
        moves.push(Move { label: Label::ReplyLost, to: State { world, ..unheard } });
        if let Order::Call(node, Call::Leave) = order {
            let world = self.answer(state.world, node, Call::HalfLeave).unwrap();
            moves.push(Move { label: Label::CancelledHalfway, to: State { world, ..unheard } });
        }
    }

    fn answer(&mut self, world: Ref<World>, node: usize, call: Call) -> Option<Ref<World>> {
        *self.answers.entry((world, node, call)).or_insert_with(|| {
            let obeyed = || self.worlds.intern(world.with(|world| world.obey(node, call)));
            world.accepts(node, call).then(obeyed)
        })
    }

    /// The promises about what reip may send, whatever comes of it.
    fn forbidden(&self, State { reip, .. }: State, order: Order) -> Option<Harm> {
        let Order::Call(node, call) = order else { return None };
        let is_kept = || {
            let first = reip.book.history()[0];
            reip.has_snapshot && first.configs.contains_key(&(name_of(node), ConfigStage::Original))
        };
        match call {
            _ if reip.sending?.judgement.is_blind => Some(Harm::BlindCall),
            Call::Wipe if !reip.consent.wipe => Some(Harm::UnaskedWipe),
            Call::Leave
            | Call::Remove(_)
            | Call::Wipe
            | Call::SetAside { .. }
            | Call::Reboot
            | Call::ShutDown => (!is_kept()).then_some(Harm::NoBackup),
            _ => None,
        }
    }

    /// What strikes after a run has been verified is no longer the run's concern.
    fn verify(&mut self, state: State) -> Move {
        if !state.reip.book.verifies(&state.world, state.reip.consent.fenced) {
            return self.tell(state, Input::GivesUp);
        }
        let judged = self.judge_end(state);
        self.tell(State { faults: 0, ..judged }, Input::IsAcknowledged)
    }

    /// Holds the outcome against the scenario, without asking the runbook what it aimed at.
    pub(super) fn judge_end(&mut self, state: State) -> State {
        let (world, scenario) = (state.world, &self.scenario);
        let counts = |node: &usize| {
            !world.machines[*node].is_dead() && !state.reip.book.leaves_out(&world, *node)
        };
        let living = || world.nodes().filter(counts);
        let is_at = |node: usize, address| {
            let (machine, address) = (&world.machines[node], Addresses::of([address]));
            let is_listed = world.member(node).is_some_and(|member| member.peers == address);
            (machine.running.is_worker || (world.serves(node) && is_listed))
                && machine.running == machine.saved
                && machine.addresses() == address
        };
        let has_moved = || living().all(|node| is_at(node, scenario.new_address(node)));
        let is_back = || living().all(|node| is_at(node, scenario.old_address(node)));
        // If the cluster endpoint was a node that has died, a living one has taken its place.
        let is_endpoint_lost = !scenario.has_vip && world.machines[0].is_dead();
        let is_original = |node: usize| {
            let original = scenario.original(node);
            let with_heir = |heir| {
                let endpoint = format!("https://{}:6443", scenario.old_address(heir));
                original.moved_to_endpoint(&endpoint.parse().unwrap()).unwrap()
            };
            let is_running = |config| world.machines[node].running == Config::of(&config);
            match is_endpoint_lost {
                true => living().map(with_heir).chain([original.clone()]).any(is_running),
                false => is_running(original.clone()),
            }
        };
        let is_right = match state.reip.book.runbook.purpose {
            Purpose::Move => has_moved(),
            Purpose::Rollback => is_back() && living().all(is_original),
            Purpose::Restore | Purpose::Rescue => has_moved() || is_back(),
        };
        if is_right { state } else { self.harmed(state, Harm::WrongEnd) }
    }
}
