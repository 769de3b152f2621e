//! Which steps of a job may run now.

use std::collections::BTreeSet;

use super::Phase;

/// Steps are counted from 1 across all phases, as the plan prints them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Schedule {
    pub done: BTreeSet<usize>,
    running: BTreeSet<usize>,
    halted: BTreeSet<usize>,
}

impl Schedule {
    pub fn after(done: BTreeSet<usize>) -> Self {
        Self { done, ..Self::default() }
    }

    /// Begins another step, if one may begin. Once too many have halted none does, but those under
    /// way come to their own end.
    pub fn begin<'a, S>(&mut self, phases: &'a [Phase<S>]) -> Option<(usize, &'a Phase<S>, &'a S)> {
        let steps = phases.iter().flat_map(|phase| phase.steps.iter().map(move |own| (phase, own)));
        let mut open = steps.zip(1..).filter(|(_, number)| !self.done.contains(number)).peekable();
        let phase = open.peek()?.0.0;
        if self.running.len() >= phase.at_once.max(1) || self.halted.len() > phase.failures {
            return None;
        }
        let ((_, step), number) = open
            .take_while(|((own, _), _)| std::ptr::eq(*own, phase))
            .find(|(_, number)| !self.running.contains(number) && !self.halted.contains(number))?;
        self.running.insert(number);
        Some((number, phase, step))
    }

    pub fn end(&mut self, step: usize, is_done: bool) {
        self.running.remove(&step);
        if is_done { &mut self.done } else { &mut self.halted }.insert(step);
    }
}
