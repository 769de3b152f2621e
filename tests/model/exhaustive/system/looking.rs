//! reip takes a look, one node after the other.

use super::{Label, Move, State, System};
use crate::exhaustive::tool::{Glance, Input, Judgement, Next, Observation};
use crate::intern::Ref;
use crate::scenario::Verdict;

impl System {
    pub(super) fn look(
        &mut self,
        state: State,
        is_quiet: bool,
        events: &[Move],
        moves: &mut Vec<Move>,
    ) {
        for step in state.reip.active() {
            let (before, seen, last) = self.look_until_decided(state, step, events, moves);
            moves.push(last);
            if is_quiet && is_wait(seen) {
                let mut wait = self.tell(before, Input::Lingers(step, seen));
                if wait.to.reip.is_out_of_time(step) {
                    wait.to = self.look_until_decided(wait.to, step, &[], moves).2.to;
                }
                moves.push(wait);
            }
        }
    }

    /// Looks at a world that holds still, as often as the engine wants. Gives the state before the
    /// last look, its verdict and its outcome. Each look may also be torn by one of the events.
    fn look_until_decided(
        &mut self,
        mut state: State,
        step: usize,
        events: &[Move],
        moves: &mut Vec<Move>,
    ) -> (State, Ref<Judgement>, Move) {
        loop {
            let (start, mut midway) = (self.looks.begin(state.reip, step), Vec::new());
            let seen = self.finish(start, state, &mut midway);

            // An event between two nodes matters only if it gives a verdict of its own.
            for (glance, event) in
                midway.iter().flat_map(|own| events.iter().map(move |e| (*own, e)))
            {
                let torn = self.finish(glance, event.to, &mut Vec::new());
                if torn == seen
                    || is_wait(torn)
                    || torn == self.finish(start, event.to, &mut Vec::new())
                {
                    continue;
                }
                let (Label::World(node, cause) | Label::Fault(node, cause)) = event.label else {
                    continue;
                };
                let input = Input::Sees(step, torn);
                let told = self.tell(State { reip: state.reip, ..event.to }, input).to;
                let to = self.befall(told, event.to.world);
                moves.push(Move { label: Label::Torn(node, cause, input), to });
            }

            let next = self.tell(state, Input::Sees(step, seen));
            if !next.to.reip.is_undecided(step) {
                return (state, seen, next);
            }
            state = next.to;
        }
    }

    /// Takes a look to its verdict, and notes the points between two nodes.
    fn finish(
        &mut self,
        mut glance: Ref<Glance>,
        state: State,
        midway: &mut Vec<Ref<Glance>>,
    ) -> Ref<Judgement> {
        loop {
            let node = match glance.next {
                Next::Judged(judgement) => return judgement,
                Next::Look(node) => node,
            };
            let observation = self.observation(state, node);
            glance = self.looks.show(glance, node, observation);
            if matches!(glance.next, Next::Look(_)) {
                midway.push(glance);
            }
        }
    }

    /// A stranger at an address that the node has left is of no concern while the node answers.
    fn observation(&mut self, State { world, reip, .. }: State, node: usize) -> Observation {
        let (dialled, last) = reip.book.dialled[node];
        let answers = world.reached(node).meets(dialled);
        let stranger = world.stranger & world.in_reach & if answers { last } else { dialled };
        if !stranger.is_empty() {
            return Observation::Stranger(stranger);
        }
        if !answers {
            return Observation::Silent;
        }
        let shown = self.shown.entry(world).or_insert_with(|| {
            Ref::new(world.nodes().map(|node| self.showings.intern(world.showing(node))).collect())
        });
        Observation::Up(shown[node])
    }
}

fn is_wait(judgement: Ref<Judgement>) -> bool {
    matches!(judgement.verdict, Verdict::Wait(_))
}
