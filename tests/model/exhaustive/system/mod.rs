//! The world, reip and the operator together: every move that can be made from a state.

mod acting;
mod looking;
mod operator;

use std::fmt;

use crate::exhaustive::tool::{Consent, Input, Looks, Order, Planner, Recovery, Reip};
use crate::harm::Harm;
use crate::intern::{Interner, Map, Ref};
use crate::scenario::Scenario;
use crate::world::{Addresses, Call, Event, Showing, World, name_of};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct State {
    pub world: Ref<World>,
    pub reip: Ref<Reip>,
    /// How many node faults may still strike.
    pub faults: u8,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Move {
    pub label: Label,
    pub to: State,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Label {
    World(usize, Event),
    Fault(usize, Event),
    Reip(Input),
    /// The event came in the middle of a look.
    Torn(usize, Event, Input),
    Refused,
    RequestLost,
    ReplyLost,
    CancelledHalfway,
    Resume(Consent),
    Advised(Recovery, Consent),
    ChangeOfMind,
    /// With so many steps done.
    OlderCopy(usize),
}

type Outcomes = Vec<(Label, Ref<World>)>;

/// What can befall one world, worked out once.
struct Prospects {
    is_quiet: bool,
    natural: Outcomes,
}

pub struct System {
    pub scenario: Scenario,
    pub planner: Planner,
    looks: Looks,
    worlds: Interner<World>,
    reips: Interner<Reip>,
    showings: Interner<Showing>,
    prospects: Map<Ref<World>, Ref<Prospects>>,
    faults: Map<Ref<World>, Ref<Outcomes>>,
    shown: Map<Ref<World>, Ref<Vec<Ref<Showing>>>>,
    answers: Map<(Ref<World>, usize, Call), Option<Ref<World>>>,
    reactions: Map<(Ref<Reip>, Input), Ref<Reip>>,
}

impl State {
    /// With every machine dead there is nothing to restore onto, which is an end too.
    pub fn is_end(&self) -> bool {
        self.reip.is_finished()
            || self.world.harm.is_some()
            || self.world.machines.iter().all(|machine| machine.is_dead())
    }
}

impl Label {
    /// Whether it can be counted on: advice must work without a lucky crash, fault or timeout.
    pub fn is_orderly(self) -> bool {
        match self {
            Self::World(_, Event::GivesUpJoining | Event::GivesUpPromotion) => false,
            Self::Reip(input) => input != Input::Crashes,
            Self::World(..) | Self::Refused | Self::Resume(_) | Self::Advised(..) => true,
            _ => false,
        }
    }
}

impl System {
    pub fn new(scenario: Scenario) -> (Self, State) {
        let mut system = Self {
            scenario,
            planner: Planner::default(),
            looks: Looks::new(scenario.spoil_verdict),
            worlds: Interner::default(),
            reips: Interner::default(),
            showings: Interner::default(),
            prospects: Map::default(),
            faults: Map::default(),
            shown: Map::default(),
            answers: Map::default(),
            reactions: Map::default(),
        };
        let world = system.worlds.intern(scenario.world());
        let consent = Consent { wipe: scenario.allows_wipe, fenced: 0 };
        let reip = system.reips.intern(Reip::new(
            Planner::first(&scenario, &world),
            consent,
            scenario.has_moved_already,
        ));
        (system, State { world, reip, faults: scenario.faults })
    }

    pub fn moves(&mut self, state: State, moves: &mut Vec<Move>) {
        if self.scenario.rolls_back && state.world.harm.is_none() {
            self.change_of_mind(state, moves);
        }
        if self.scenario.has_second_operator && state.world.harm.is_none() {
            self.second_operator(state, moves);
        }
        if state.is_end() {
            return;
        }
        let prospects = self.prospects(state.world);
        let mut events = Vec::new();
        for &(label, world) in &prospects.natural {
            events.push(Move { label, to: self.befall(state, world) });
        }
        if state.faults > 0 {
            let struck = State { faults: state.faults - 1, ..state };
            for &(label, world) in self.faults(state.world).iter() {
                events.push(Move { label, to: self.befall(struck, world) });
            }
        }

        if let Some(stop) = state.reip.stopped() {
            self.follow_advice(state, stop, moves);
        } else {
            if state.reip.sending.is_some() {
                self.act(state, prospects.is_quiet, moves);
            } else {
                self.look(state, prospects.is_quiet, &events, moves);
            }
            moves.push(self.tell(state, Input::Crashes));
        }
        moves.append(&mut events);
        moves.retain(|next| next.to != state);
    }

    fn prospects(&mut self, world: Ref<World>) -> Ref<Prospects> {
        if let Some(known) = self.prospects.get(&world) {
            return *known;
        }
        let soon = |node| world.soon(node).into_iter().map(move |event| (node, event));
        let mut events: Vec<_> = world.nodes().flat_map(soon).collect();
        let is_quiet = events.is_empty();
        events.extend(
            world.nodes().filter_map(|node| Some((node, world.eventually(node, is_quiet)?))),
        );
        let natural = self.outcomes(world, events, Label::World);
        *self.prospects.entry(world).or_insert(Ref::new(Prospects { is_quiet, natural }))
    }

    fn faults(&mut self, world: Ref<World>) -> Ref<Outcomes> {
        if let Some(known) = self.faults.get(&world) {
            return *known;
        }
        let of = |node| {
            let faults = world.faults(node, Addresses::of([self.scenario.new_address(node)]));
            faults.into_iter().map(move |fault| (node, fault))
        };
        let faults = self.outcomes(world, world.nodes().flat_map(of).collect(), Label::Fault);
        *self.faults.entry(world).or_insert(Ref::new(faults))
    }

    fn outcomes(
        &mut self,
        world: Ref<World>,
        events: Vec<(usize, Event)>,
        label: fn(usize, Event) -> Label,
    ) -> Outcomes {
        let outcome = |(node, event)| {
            (label(node, event), self.worlds.intern(world.with(|world| world.undergo(node, event))))
        };
        events.into_iter().map(outcome).collect()
    }

    /// The world changes. A call goes down the connection of the look, so it dies with that boot.
    fn befall(&mut self, state: State, world: Ref<World>) -> State {
        let state = State { world, ..state };
        let Some(Order::Call(node, call)) = state.reip.sending.and_then(|own| own.judgement.order)
        else {
            return state;
        };
        let is_gone = match call {
            Call::Remove(member) | Call::Promote(member) => world.member(member).is_none(),
            _ => false,
        };
        let is_void = is_gone || world.reached(node).is_empty();
        if is_void { self.tell(state, Input::LosesConnection).to } else { state }
    }

    fn tell(&mut self, state: State, input: Input) -> Move {
        let reip = *(self.reactions.entry((state.reip, input)))
            .or_insert_with(|| self.reips.intern(state.reip.after(input)));
        Move { label: Label::Reip(input), to: State { reip, ..state } }
    }

    fn harmed(&mut self, state: State, harm: Harm) -> State {
        State { world: self.worlds.intern(state.world.with(|world| world.suffer(harm))), ..state }
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::World(node, event) => write!(f, "{} {event:?}", name_of(*node)),
            Self::Fault(node, event) => write!(f, "FAULT: {} {event:?}", name_of(*node)),
            Self::Torn(node, event, input) => {
                write!(f, "reip {input:?} while {} {event:?}", name_of(*node))
            }
            Self::Reip(input) => write!(f, "reip {input:?}"),
            other => write!(f, "{other:?}"),
        }
    }
}
