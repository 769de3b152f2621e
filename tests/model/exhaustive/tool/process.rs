//! A running reip: the real engine, fed one input at a time where the program has a clock and sockets.

use std::mem::take;
use std::time::Duration;

use anyhow::anyhow;
use reip::engine::{
    Action as _, Attempt, Cause, Event, Failure, Halt, Job, Memory, Next, Reconciler, Schedule,
    Weight,
};
use reip::model;
use reip::talos_move::runbook::{Action, Obstacle};

use super::{Book, Judgement, Order};
use crate::intern::Ref;
use crate::world::{Call, name_of};

/// Longer than any period of grace. A step gives up after twice this.
const LONG: Duration = Duration::from_secs(600);
/// Long enough for a call to show. The model has no shorter times.
const SHORT: Duration = Duration::from_secs(10);

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Reip {
    pub book: Ref<Book>,
    pub consent: Consent,
    pub has_snapshot: bool,
    schedule: Schedule,
    /// How many steps the mark on the cluster shows as done. Kept only where somebody reads it.
    pub marked: usize,
    /// The steps that have begun and are not done. With none left, the run is finished.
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
    pub engine: Reconciler<Action, Obstacle>,
    is_running: bool,
    /// The engine wants another look before it says what to do.
    is_undecided: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Sending {
    step: usize,
    pub judgement: Ref<Judgement>,
    /// The boot that was looked at has ended, or the member that was seen has gone.
    pub is_void: bool,
}

pub type Stop = Halt<Action, Obstacle>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Input {
    Sees(usize, Ref<Judgement>),
    /// Likewise, followed by a long wait in a world that has nothing left to do by itself.
    Lingers(usize, Ref<Judgement>),
    LosesConnection,
    IsAcknowledged,
    HearsNothing,
    GivesUp,
    Crashes,
}

impl Consent {
    pub fn real(self) -> model::Consent {
        let fenced = (0..8).filter(|node| self.fenced >> node & 1 == 1).map(name_of);
        model::Consent { wipe: self.wipe, fenced: fenced.collect(), ..Default::default() }
    }
}

impl Reip {
    pub fn new(book: Ref<Book>, consent: Consent, has_snapshot: bool) -> Self {
        let (schedule, tracks) = Default::default();
        let mut reip = Self {
            book,
            consent,
            has_snapshot,
            schedule,
            marked: 0,
            tracks,
            sending: None,
            stop: None,
        };
        reip.begin_steps();
        reip
    }

    fn begin_steps(&mut self) {
        while let Some((step, ..)) = self.schedule.begin(&self.book.phases) {
            if self.track(step).is_none() {
                self.tracks.push(Track::new(step, Memory::default()));
            }
            self.track_mut(step).is_running = true;
        }
    }

    pub fn track(&self, step: usize) -> Option<&Track> {
        self.tracks.iter().find(|track| track.step == step)
    }

    fn track_mut(&mut self, step: usize) -> &mut Track {
        self.tracks.iter_mut().find(|track| track.step == step).unwrap()
    }

    pub fn steps_done(&self) -> usize {
        self.schedule.done.len()
    }

    /// From a state file that knows only of its first steps.
    pub fn copied_at(&self, done: usize) -> Self {
        let schedule = Schedule::after(self.schedule.done.iter().copied().take(done).collect());
        let mut reip =
            Self { schedule, tracks: Vec::new(), sending: None, stop: None, ..self.clone() };
        reip.begin_steps();
        reip
    }

    pub fn is_finished(&self) -> bool {
        self.tracks.is_empty()
    }

    /// The steps that may take a look now.
    pub fn active(&self) -> impl Iterator<Item = usize> {
        self.tracks.iter().filter(|track| track.is_running).map(|track| track.step)
    }

    pub fn is_undecided(&self, step: usize) -> bool {
        self.track(step).is_some_and(|track| track.is_undecided)
    }

    pub fn is_out_of_time(&self, step: usize) -> bool {
        self.track(step).is_some_and(|track| track.engine.idle >= 2 * LONG)
    }

    pub fn stopped(&self) -> Option<&Stop> {
        self.stop.as_ref().filter(|_| self.active().next().is_none())
    }

    pub fn title(&self) -> String {
        let book = &self.book.runbook;
        let step = self.tracks.first().and_then(|track| book.steps().nth(track.step - 1));
        step.map_or("finished".into(), |step| format!("{}: {}", book.purpose, book.title(step)))
    }

    pub fn after(&self, input: Input) -> Self {
        let mut reip = self.clone();
        match input {
            Input::Sees(step, seen) => reip.observe(step, seen, Duration::ZERO),
            Input::Lingers(step, seen) => reip.observe(step, seen, LONG),
            Input::LosesConnection => reip.sending.as_mut().unwrap().is_void = true,
            Input::IsAcknowledged => reip.conclude(Ok(())),
            Input::HearsNothing => reip.conclude(Err(Failure::transient(anyhow!("no reply")))),
            Input::GivesUp => reip.conclude(Err(Failure::fatal(anyhow!("refused")))),
            Input::Crashes => return self.resumed(self.consent),
        }
        reip
    }

    fn observe(&mut self, step: usize, judgement: Ref<Judgement>, then: Duration) {
        let track = self.track_mut(step);
        let next = track.engine.observed(judgement.verdict.clone());
        track.is_undecided = matches!(next, Next::Look { .. });
        track.engine.elapse(then);
        // A wait is either long or has just begun, which is as good as none.
        track.engine.wait.take_if(|wait| wait.length.is_zero());
        track.engine.wait.iter_mut().for_each(|wait| wait.length = LONG);
        self.follow(step, next, judgement);
    }

    fn conclude(&mut self, outcome: Result<(), Failure>) {
        let Some(Sending { step, judgement, .. }) = self.sending.take() else { return };
        let is_snapshot = matches!(judgement.order, Some(Order::Call(_, Call::Snapshot)));
        self.has_snapshot |= is_snapshot && outcome.is_ok();
        let engine = &mut self.track_mut(step).engine;
        let next = engine.replied(judgement.action().clone(), outcome);
        engine.idle = SHORT;
        let attempt = engine.memory.recent.pop().unwrap();
        remember(&mut engine.memory, judgement, attempt.acknowledged);
        self.follow(step, next, judgement);
    }

    fn follow(&mut self, step: usize, next: Next<Action, Obstacle>, judgement: Ref<Judgement>) {
        // The mark is written before each change, and at the end.
        let writes_mark = match &next {
            Next::Send(action) => action.weight() != Weight::Reading,
            Next::Halt(_) => true,
            Next::Look { .. } | Next::Wait { .. } | Next::Done => false,
        };
        if writes_mark && self.book.is_marked {
            self.marked = self.marked.max(self.steps_done());
        }
        match next {
            Next::Look { .. } | Next::Wait { .. } => return,
            Next::Send(_) => {
                return self.sending = Some(Sending { step, judgement, is_void: false });
            }
            Next::Done => self.tracks.retain(|track| track.step != step),
            Next::Halt(halt) => {
                self.track_mut(step).end_process(halt.event());
                self.stop.get_or_insert(halt);
            }
        }
        self.schedule.end(step, self.track(step).is_none());
        self.begin_steps();
        if self.is_finished() && self.book.is_marked {
            self.marked = self.steps_done();
        }
    }

    pub fn must_plan_anew(&self, consent: Consent) -> bool {
        self.book.runbook.must_be_planned_anew(&consent.real().fenced, self.has_snapshot)
    }

    /// A new invocation, which knows only what the journal says.
    pub fn resumed(&self, consent: Consent) -> Self {
        let mut reip = self.clone();
        reip.conclude(Err(Failure::transient(anyhow!("killed"))));
        reip.tracks.iter_mut().for_each(|track| track.end_process(None));
        let schedule = Schedule::after(take(&mut reip.schedule.done));
        let mut reip = Self { consent, stop: None, schedule, ..reip };
        reip.begin_steps();
        reip
    }
}

impl Track {
    fn new(step: usize, memory: Memory<Action>) -> Self {
        let mut engine = Reconciler::new(memory, 2 * LONG);
        engine.elapse(SHORT);
        Self { step, engine, is_running: false, is_undecided: false }
    }

    /// Leaves what the next process would read from the journal.
    fn end_process(&mut self, last: Option<Event<Action>>) {
        let Memory { earlier, recent, stopped, .. } = take(&mut self.engine.memory);
        let stop = stopped.map(|_| Event::HandedOver { reason: String::new(), cause: stopped });
        let intents = recent.into_iter().map(|Attempt { action, .. }| Event::Intent { action });
        let journal = Vec::from_iter(stop.into_iter().chain(intents).chain(last));
        let stopped = Memory::replay(&journal).stopped.filter(|cause| *cause != Cause::Other);
        *self = Self::new(self.step, Memory { earlier, stopped, ..Memory::default() });
    }
}

/// Keeps as much of an attempt as the step logic asks about. Forgetting the rest is what keeps the
/// states finite under any number of crashes and lost replies, so a goal that starts to ask its
/// memory something new must be added here.
fn remember(memory: &mut Memory<Action>, judgement: Ref<Judgement>, acknowledged: bool) {
    let (recent, earlier, action) = (&mut memory.recent, &mut memory.earlier, judgement.action());
    // Whether anything at all was tried since the stop.
    if memory.stopped.is_some() && recent.is_empty() {
        recent.push(Attempt { action: Action::Verify, acknowledged: false });
    }
    if acknowledged && matches!(action, Action::Bootstrap { .. }) {
        recent.push(Attempt { action: action.clone(), acknowledged });
    }
    let (attempts, up_to, acknowledged) = match action {
        // Whether it was sent, or how often.
        Action::ShutDown { .. } | Action::Bootstrap { .. } => (earlier, 1, false),
        Action::Forfeit { .. } | Action::SetPeers { .. } => (recent, 2, false),
        Action::Promote { .. } | Action::Remove { .. } => (recent, 3, false),
        _ if !acknowledged => return,
        // Whether it was acknowledged.
        _ if matches!(judgement.order, Some(Order::Call(_, Call::SetAside { works: false }))) => {
            (recent, 1, true)
        }
        Action::Try { .. }
        | Action::Reboot { .. }
        | Action::RebootToJoin { .. }
        | Action::Upload { .. } => (recent, 1, true),
        Action::RestartKubelet { .. }
        | Action::ProveSetAside { .. }
        | Action::UpdateTalosconfig => (earlier, 1, true),
        action if action.weight() == Weight::Reading => (earlier, 1, true),
        _ => return,
    };
    if attempts.iter().filter(|attempt| attempt.action == *action).count() < up_to {
        attempts.push(Attempt { action: action.clone(), acknowledged });
    }
}
