//! reip takes a look, one node after the other.

use super::{Label, Move, State, System};
use crate::intern::Ref;
use crate::scenario::Verdict;
use crate::tool::{Glance, Input, Judgement, Next, Sight};

impl System {
    pub(super) fn look(
        &mut self,
        state: State,
        is_quiet: bool,
        events: &[Move],
        moves: &mut Vec<Move>,
    ) {
        for track in state.reip.active() {
            let (start, mut midway) = (self.looks.begin(state.reip, track), Vec::new());
            let seen = self.finish(start, state, &mut midway);
            moves.push(self.tell(state, Input::Sees(track, seen)));
            if is_quiet && is_wait(seen) {
                moves.push(self.tell(state, Input::Lingers(track, seen)));
            }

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
                let input = Input::Glimpses(track, torn);
                let told = self.tell(event.to, input).to;
                let to = self.befall(told, event.to.world);
                moves.push(Move { label: Label::Torn(node, cause, input), to });
            }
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
            let sight = self.sight(state, node);
            glance = self.looks.show(glance, node, sight);
            if matches!(glance.next, Next::Look(_)) {
                midway.push(glance);
            }
        }
    }

    /// A stranger at an address that the node has left is of no concern while the node answers.
    fn sight(&mut self, State { world, reip, .. }: State, node: usize) -> Sight {
        let (dialled, last) = reip.book.dialled[node];
        let answers = world.reached(node).meets(dialled);
        let stranger = world.stranger & world.in_reach & if answers { last } else { dialled };
        if !stranger.is_empty() {
            return Sight::Stranger(stranger);
        }
        if !answers {
            return Sight::Silent;
        }
        let shown = self.shown.entry(world).or_insert_with(|| {
            Ref::new(world.nodes().map(|node| self.showings.intern(world.showing(node))).collect())
        });
        Sight::Up(shown[node])
    }
}

fn is_wait(judgement: Ref<Judgement>) -> bool {
    matches!(judgement.verdict, Verdict::Wait(_))
}
