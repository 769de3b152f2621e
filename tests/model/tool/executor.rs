//! A stand-in for the executor and its journal, as a machine that is fed one input at a time.

use std::mem::{Discriminant, discriminant};

use reip::job::{self, Action as _, Attempt, Cause, Memory, Obstacle as _, Verdict, Weight};
use reip::runbook::{Action, Obstacle};

use super::{Book, Judgement, Order};
use crate::intern::Ref;
use crate::world::{Call, name_of};

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Reip {
    pub book: Ref<Book>,
    pub consent: Consent,
    pub has_snapshot: bool,
    pub phase: usize,
    /// The steps of the phase that are not done. With none left, the run is finished.
    pub tracks: Vec<Track>,
    /// Its intent is on disk. Steps of one phase take turns between calls, not within one.
    pub sending: Option<Sending>,
    /// Why the first step that halted did so.
    stop: Option<Stop>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Consent {
    pub wipe: bool,
    /// One bit for each node.
    pub fenced: u8,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Track {
    pub step: usize,
    pub memory: Memory<Ref<Judgement>>,
    /// The sort of obstacle that has stood for longer than any period of grace.
    pub overdue: Option<Discriminant<Obstacle>>,
    /// A grave verdict that one look has given, and the next must repeat.
    suspects: Option<Ref<Judgement>>,
    has_halted: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Sending {
    track: usize,
    pub judgement: Ref<Judgement>,
    /// The boot that was looked at has ended, or the member that was seen has gone.
    pub is_void: bool,
}

/// The obstacle that a step met, or the action that kept failing.
pub type Stop = Ref<Judgement>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Input {
    /// A look at a world that held still, and so two looks as well.
    Sees(usize, Ref<Judgement>),
    /// A look across a change in the world.
    Glimpses(usize, Ref<Judgement>),
    /// A long wait in a world that has nothing left to do by itself.
    Lingers(usize, Ref<Judgement>),
    LosesConnection,
    IsAcknowledged,
    HearsNothing,
    GivesUp,
    Crashes,
}

impl Consent {
    pub fn real(self) -> job::Consent {
        let fenced = (0..8).filter(|node| self.fenced >> node & 1 == 1).map(name_of);
        job::Consent { wipe: self.wipe, fenced: fenced.collect() }
    }
}

impl Reip {
    pub fn new(book: Ref<Book>, consent: Consent, has_snapshot: bool) -> Self {
        let tracks = Vec::new();
        let mut reip =
            Self { book, consent, has_snapshot, phase: 0, tracks, sending: None, stop: None };
        reip.enter(0);
        reip
    }

    fn enter(&mut self, phase: usize) {
        let track = |step| Track {
            step,
            memory: Memory::default(),
            overdue: None,
            suspects: None,
            has_halted: false,
        };
        let steps = self.book.runbook.phases.get(phase).map_or(0, |phase| phase.steps.len());
        (self.phase, self.tracks) = (phase, (0..steps).map(track).collect());
    }

    pub fn is_finished(&self) -> bool {
        self.tracks.is_empty()
    }

    /// The tracks that may take a look now.
    pub fn active(&self) -> impl Iterator<Item = usize> {
        let at_once = self.book.runbook.phases[self.phase]
            .at_once
            .min(self.book.at_once)
            .min(self.tracks.len());
        (0..at_once).filter(|track| !self.tracks[*track].has_halted)
    }

    pub fn stopped(&self) -> Option<Stop> {
        self.stop.filter(|_| self.active().next().is_none())
    }

    pub fn after(&self, input: Input) -> Self {
        let mut reip = self.clone();
        match input {
            Input::Glimpses(track, seen)
                if is_grave(&seen) && self.tracks[track].suspects != Some(seen) =>
            {
                reip.tracks[track].suspects = Some(seen);
            }
            Input::Sees(track, seen) | Input::Glimpses(track, seen) => reip.heed(track, seen),
            Input::Lingers(track, seen) if self.tracks[track].overdue == sort(&seen) => {
                reip.halt(track, seen);
            }
            Input::Lingers(track, seen) => reip.tracks[track].overdue = sort(&seen),
            Input::LosesConnection => reip.sending.as_mut().unwrap().is_void = true,
            Input::IsAcknowledged => reip.conclude(true),
            Input::HearsNothing => reip.conclude(false),
            Input::GivesUp => {
                let Sending { track, judgement, .. } = self.sending.unwrap();
                reip.conclude(false);
                reip.halt(track, judgement);
            }
            Input::Crashes => return self.resumed(self.consent),
        }
        reip
    }

    fn heed(&mut self, index: usize, seen: Ref<Judgement>) {
        let track = &mut self.tracks[index];
        track.suspects = None;
        match &seen.verdict {
            Verdict::Done => {
                self.tracks.remove(index);
                if self.tracks.is_empty() {
                    self.enter(self.phase + 1);
                }
            }
            Verdict::Act(_) => {
                track.memory.stopped = None;
                self.sending = Some(Sending { track: index, judgement: seen, is_void: false });
            }
            Verdict::Wait(_) => {
                track.overdue = track.overdue.filter(|own| Some(*own) == sort(&seen))
            }
            Verdict::Ask(_) | Verdict::Blocked(_) => self.halt(index, seen),
        }
    }

    fn halt(&mut self, track: usize, stop: Stop) {
        let track = &mut self.tracks[track];
        track.forget();
        let cause = stop.obstacle().map(Obstacle::cause).filter(|cause| *cause != Cause::Other);
        (track.has_halted, track.memory.stopped) = (true, cause);
        self.stop.get_or_insert(stop);
    }

    fn conclude(&mut self, acknowledged: bool) {
        let Some(Sending { track, judgement, .. }) = self.sending.take() else { return };
        let track = &mut self.tracks[track];
        remember(&mut track.memory, judgement, acknowledged);
        if acknowledged {
            track.overdue = None;
            self.has_snapshot |= matches!(judgement.order, Some(Order::Call(_, Call::Snapshot)));
        }
    }

    /// The survivor is lost, and the steps cannot do without it.
    pub fn must_plan_anew(&self, consent: Consent) -> bool {
        let book = &self.book.runbook;
        consent.real().fenced.contains(&book.survivor) && book.depends_on_survivor()
    }

    /// A new invocation, which knows only what the journal says.
    pub fn resumed(&self, consent: Consent) -> Self {
        let mut reip = Self { consent, stop: None, ..self.clone() };
        reip.conclude(false);
        reip.tracks.iter_mut().for_each(Track::forget);
        reip
    }
}

impl Track {
    fn forget(&mut self) {
        self.memory.recent.clear();
        (self.overdue, self.suspects, self.has_halted) = (None, None, false);
    }
}

/// Keeps as much of an attempt as the step logic asks about. Forgetting the rest is what keeps the
/// states finite under any number of crashes and lost replies, so a goal that starts to ask its
/// memory something new must be added here.
fn remember(memory: &mut Memory<Ref<Judgement>>, action: Ref<Judgement>, acknowledged: bool) {
    let (recent, earlier) = (&mut memory.recent, &mut memory.earlier);
    if acknowledged && matches!(action.action(), Action::Bootstrap { .. }) {
        recent.push(Attempt { action, acknowledged });
    }
    let (attempts, up_to, acknowledged) = match action.action() {
        // Whether it was sent, or how often.
        Action::ShutDown { .. } | Action::Bootstrap { .. } => (earlier, 1, false),
        Action::Forfeit { .. } => (recent, 2, false),
        Action::Promote { .. } | Action::Remove { .. } => (recent, 3, false),
        _ if !acknowledged => return,
        // Whether it was acknowledged.
        _ if matches!(action.order, Some(Order::Call(_, Call::SetAside { works: false }))) => {
            (recent, 1, true)
        }
        Action::Try { .. }
        | Action::Reboot { .. }
        | Action::RebootToJoin { .. }
        | Action::Upload { .. } => (recent, 1, true),
        Action::RestartKubelet { .. } | Action::UpdateTalosconfig => (earlier, 1, true),
        action if action.weight() == Weight::Reading => (earlier, 1, true),
        _ => return,
    };
    if attempts.iter().filter(|attempt| attempt.action == action).count() < up_to {
        attempts.push(Attempt { action, acknowledged });
    }
}

fn sort(judgement: &Judgement) -> Option<Discriminant<Obstacle>> {
    judgement.obstacle().map(discriminant)
}

fn is_grave(judgement: &Judgement) -> bool {
    match &judgement.verdict {
        Verdict::Act(action) => action.weight() == Weight::Grave,
        verdict => matches!(verdict, Verdict::Ask(_) | Verdict::Blocked(_)),
    }
}
