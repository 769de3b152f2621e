//! Puts questions to the real step logic, each only once.

use std::fmt;

use reip::engine::{Job, Memory};
use reip::model;
use reip::talos_move::runbook::{Action, Decision, Situation};

use super::{Book, Consent, Order, Reip};
use crate::intern::{Map, Ref};
use crate::scenario::Verdict;
use crate::world::{Addresses, Showing, index_of, name_of};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Observation {
    Up(Ref<Showing>),
    Silent,
    Stranger(Addresses),
}

pub struct Judgement {
    pub verdict: Verdict,
    pub order: Option<Order>,
    /// It calls a node that this look did not see.
    pub is_blind: bool,
}

/// A look that has got as far as `view`.
pub struct Glance {
    question: Question,
    view: Vec<(usize, Observation)>,
    pub next: Next,
}

#[derive(Clone, Copy)]
pub enum Next {
    Look(usize),
    Judged(Ref<Judgement>),
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Question {
    book: Ref<Book>,
    step: usize,
    consent: Consent,
    memory: Memory<Action>,
}

pub struct Looks {
    spoil: fn(Verdict) -> Verdict,
    by_track: Map<(Ref<Reip>, usize), Ref<Glance>>,
    by_question: Map<Question, Ref<Glance>>,
    further: Map<(Ref<Glance>, Observation), Ref<Glance>>,
    judgements: Map<(Option<Order>, bool), Vec<Ref<Judgement>>>,
}

impl Looks {
    pub fn new(spoil: fn(Verdict) -> Verdict) -> Self {
        let (by_track, by_question, further, judgements) = Default::default();
        Self { spoil, by_track, by_question, further, judgements }
    }

    pub fn begin(&mut self, reip: Ref<Reip>, step: usize) -> Ref<Glance> {
        if let Some(glance) = self.by_track.get(&(reip, step)) {
            return *glance;
        }
        let memory = reip.track(step).unwrap().engine.memory.clone();
        let question = Question { book: reip.book, step, consent: reip.consent, memory };
        let known = self.by_question.get(&question).copied();
        let glance = known.unwrap_or_else(|| self.ask(question.clone(), Vec::new()));
        self.by_question.insert(question, glance);
        self.by_track.insert((reip, step), glance);
        glance
    }

    pub fn show(
        &mut self,
        glance: Ref<Glance>,
        node: usize,
        observation: Observation,
    ) -> Ref<Glance> {
        if let Some(further) = self.further.get(&(glance, observation)) {
            return *further;
        }
        let view = glance.view.iter().copied().chain([(node, observation)]).collect();
        let further = self.ask(glance.question.clone(), view);
        self.further.insert((glance, observation), further);
        further
    }

    fn ask(&mut self, question: Question, view: Vec<(usize, Observation)>) -> Ref<Glance> {
        let next = match question.decide(&view) {
            Decision::Look(node) => Next::Look(index_of(&node)),
            Decision::Read(query) => panic!("the model has no Kubernetes to ask for {query:?}"),
            Decision::Verdict(verdict) => {
                Next::Judged(self.judge(&question.book, &view, (self.spoil)(verdict)))
            }
        };
        Ref::new(Glance { question, view, next })
    }

    fn judge(
        &mut self,
        book: &Book,
        view: &[(usize, Observation)],
        verdict: Verdict,
    ) -> Ref<Judgement> {
        let order =
            if let Verdict::Act(action) = &verdict { Some(book.order(action)) } else { None };
        let is_seen = |node| {
            view.iter().any(|(seen, observation)| {
                *seen == node && matches!(observation, Observation::Up(_))
            })
        };
        let is_blind = matches!(order, Some(Order::Call(node, _)) if !is_seen(node));
        let alike = self.judgements.entry((order, is_blind)).or_default();
        alike
            .iter()
            .copied()
            .find(|known| known.verdict == verdict)
            .unwrap_or_else(|| *alike.push_mut(Ref::new(Judgement { verdict, order, is_blind })))
    }
}

impl Question {
    fn decide(&self, view: &[(usize, Observation)]) -> Decision {
        let situation = Situation {
            readings: &Default::default(),
            book: &self.book.runbook,
            consent: &self.consent.real(),
            memory: &self.memory,
            view: &view
                .iter()
                .map(|(node, observation)| (name_of(*node), observation.real()))
                .collect(),
        };
        situation.decide(self.book.runbook.steps().nth(self.step - 1).unwrap())
    }
}

impl Observation {
    fn real(self) -> model::Observation {
        match self {
            Self::Up(showing) => model::Observation::Up(showing.live().into()),
            Self::Silent => model::Observation::Silent("no answer".into()),
            Self::Stranger(address) => {
                model::Observation::Stranger(address.list().pop_first().unwrap())
            }
        }
    }
}

impl Judgement {
    pub fn action(&self) -> &Action {
        let Verdict::Act(action) = &self.verdict else { panic!("{self:?} is no action") };
        action
    }
}

impl fmt::Debug for Judgement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.verdict {
            Verdict::Done => f.write_str("done"),
            Verdict::Act(action) => write!(f, "act: {action}"),
            Verdict::Wait(obstacle) => write!(f, "wait for {obstacle}"),
            Verdict::Ask(obstacle) | Verdict::Blocked(obstacle) => write!(f, "stop: {obstacle}"),
        }
    }
}
