//! Explores a scenario with stateright, and tells the story of what goes wrong.

use std::fmt::Write;
use std::sync::{Arc, Mutex};

use stateright::{Checker, HasDiscoveries, Model, Property};

use crate::exhaustive::system::{Move, State, System};
use crate::exhaustive::tool::Reip;
use crate::harm::Harm;
use crate::intern::{Map, Ref};
use crate::scenario::Scenario;
use crate::world::{World, name_of};

/// A state without its fault budget.
type Place = (Ref<World>, Ref<Reip>);

pub struct Proof {
    pub states: usize,
    pub plans: usize,
    /// States in which a path ended with `Harm::BeyondReach`.
    pub beyond_reach: usize,
}

pub struct Counterexample {
    pub harm: Harm,
    pub story: String,
}

struct Search {
    system: Arc<Mutex<System>>,
    start: State,
    /// Known only after a first search.
    dead_ends: Map<Place, ()>,
    /// Each place that was reached, with the most faults that were left on arrival.
    budgets: Mutex<Map<Place, u8>>,
    /// For each place, those from which an orderly move leads to it.
    sources: Mutex<Map<Place, Vec<Place>>>,
}

pub fn check(scenario: Scenario) -> Result<Proof, Counterexample> {
    let (system, start) = System::new(scenario);
    let system = Arc::new(Mutex::new(system));
    let search = |dead_ends| {
        let (budgets, sources) = Default::default();
        let search = Search { system: system.clone(), start, dead_ends, budgets, sources };
        let checker = search.checker().finish_when(HasDiscoveries::AnyFailures).spawn_bfs().join();
        let path = checker.discoveries().into_values().next();
        path.map(|path| checker.model().tell(path.into_vec())).map_or(Ok(checker), Err)
    };
    let checker = search(Map::default())?;
    let dead_ends = checker.model().find_dead_ends();
    if !dead_ends.is_empty() {
        return Err(search(dead_ends).err().unwrap());
    }
    let places = checker.model().budgets.lock().unwrap();
    Ok(Proof {
        states: checker.unique_state_count(),
        plans: system.lock().unwrap().planner.plans(),
        beyond_reach: places.keys().filter(|(world, _)| world.harm.is_some()).count(),
    })
}

impl Model for Search {
    type State = State;
    type Action = Move;

    fn init_states(&self) -> Vec<State> {
        vec![self.start]
    }

    fn actions(&self, state: &State, moves: &mut Vec<Move>) {
        self.system.lock().unwrap().moves(*state, moves);
        let mut sources = self.sources.lock().unwrap();
        for next in moves.iter().filter(|next| next.label.is_orderly()) {
            sources.entry(place(&next.to)).or_default().push(place(state));
        }
    }

    fn next_state(&self, _: &State, next: Move) -> Option<State> {
        Some(next.to)
    }

    /// Coming to the same place with fewer faults left can show nothing new.
    fn within_boundary(&self, state: &State) -> bool {
        let mut budgets = self.budgets.lock().unwrap();
        let is_new = budgets.get(&place(state)).is_none_or(|most| state.faults > *most);
        if is_new {
            budgets.insert(place(state), state.faults);
        }
        is_new
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![Property::always("no harm", |search: &Self, state| search.harm(state).is_none())]
    }
}

impl Search {
    fn harm(&self, state: &State) -> Option<Harm> {
        let is_dead_end = !self.dead_ends.is_empty() && self.dead_ends.contains_key(&place(state));
        let harm = state.world.harm.filter(|harm| *harm != Harm::BeyondReach);
        harm.or(is_dead_end.then_some(Harm::DeadEnd))
    }

    /// Of the places from which no orderly moves lead to an end, those that lead nowhere else
    /// either: there the story shows the advice that fails.
    fn find_dead_ends(&self) -> Map<Place, ()> {
        let (mut left, sources) =
            (self.budgets.lock().unwrap().clone(), self.sources.lock().unwrap());
        let mut places: Vec<_> = left.keys().copied().collect();
        let is_end = |&(world, reip): &Place| State { world, reip, faults: 0 }.is_end();
        places.sort_by_cached_key(|place| (!is_end(place), place.1.stopped().is_none()));
        let mut dead_ends = Map::default();
        for goal in places {
            let (is_new, mut before) = (left.contains_key(&goal), vec![goal]);
            while let Some(place) = before.pop().filter(|_| is_new) {
                dead_ends.remove(&place);
                if left.remove(&place).is_some() {
                    before.extend(sources.get(&place).into_iter().flatten());
                }
            }
            dead_ends.extend((is_new && !is_end(&goal)).then_some((goal, ())));
        }
        dead_ends
    }

    fn tell(&self, path: Vec<(State, Option<Move>)>) -> Counterexample {
        let (mut story, mut title) = (String::new(), String::new());
        for (State { reip, .. }, next) in &path {
            let now = reip.title();
            if now != title {
                writeln!(story, "{now}").unwrap();
                title = now;
            }
            if let Some(next) = next {
                writeln!(story, "    {}", next.label).unwrap();
            }
        }
        let (last, _) = path.last().unwrap();
        for (node, machine) in last.world.machines.iter().enumerate() {
            writeln!(story, "{}: {machine:?}", name_of(node)).unwrap();
        }
        Counterexample { harm: self.harm(last).unwrap(), story }
    }
}

fn place(state: &State) -> Place {
    (state.world, state.reip)
}
