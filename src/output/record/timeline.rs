//! When each step ran, who voted meanwhile, and when etcd took no writes.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::Gap;
use super::events::Event;
use crate::model::{count, list};
use crate::output::document::{Block, Lane, Span, Text, Timeline, Tone, length};
use crate::talos_move::runbook::Purpose;

/// After a longer pause between two commands, a new timeline begins.
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_mins(10);
const CUT_SHORT: &str = " (cut short)";

#[derive(Debug, Default)]
pub struct History {
    stretches: Vec<Stretch>,
    /// Indexes into the last stretch, of what has not ended yet.
    phase: Option<usize>,
    steps: BTreeMap<usize, usize>,
    voters: Option<usize>,
}

#[derive(Debug)]
struct Stretch {
    from: Timestamp,
    to: Timestamp,
    spans: Vec<Span>,
}

impl Stretch {
    /// Two computers' clocks may disagree, so no time lies before the start.
    fn seconds(&self, at: Timestamp) -> f64 {
        at.duration_since(self.from).as_secs_f64().max(0.0)
    }
}

impl History {
    pub fn is_empty(&self) -> bool {
        self.stretches.is_empty()
    }

    /// `sequel` is named in its phases, whose titles are much the same as a move's.
    pub fn add(&mut self, at: Timestamp, event: &Event, sequel: Option<Purpose>) {
        if matches!(event, Event::Plan(_) | Event::Status { .. }) {
            return;
        }
        // Whatever a killed reip left open ended with its last event.
        if matches!(event, Event::Phase { .. }) {
            (self.phase, self.steps) = (None, BTreeMap::new());
            let last = self.stretches.last();
            if last.is_none_or(|last| at.duration_since(last.to) > LONGEST_PAUSE) {
                self.stretches.push(Stretch { from: at, to: at, spans: Vec::new() });
                self.voters = None;
            }
        }
        let Some(stretch) = self.stretches.last_mut() else { return };
        stretch.to = stretch.to.max(at);
        let (now, spans) = (stretch.seconds(stretch.to), &mut stretch.spans);
        for index in self.steps.values().chain(&self.phase).chain(&self.voters) {
            spans.get_mut(*index).into_iter().for_each(|span| span.to = now);
        }
        let listed = self.voters.and_then(|index| spans.get(index)).map(|span| span.label.clone());
        let mut begin = |lane, label| {
            spans.push(Span { from: now, to: now, lane, label });
            spans.len() - 1
        };
        match event {
            Event::Phase { title } => {
                let label = sequel.map_or(title.clone(), |sequel| format!("{title} ({sequel})"));
                self.phase = Some(begin(Lane::Phase, label.into()));
            }
            Event::Voters { voters } => {
                let label = format!("{}: {}", count(voters.len(), "voter"), list(voters));
                // Each command reports the first list that it sees.
                if listed.is_none_or(|listed| listed.as_str() != label) {
                    self.voters = Some(begin(Lane::Voters(voters.len()), label.into()));
                }
            }
            // A step counts as cut short until it is seen to end.
            Event::Step { step, title } => {
                let label = Tone::Doubtful.of(format!("{step}. {title}{CUT_SHORT}"));
                self.steps.insert(*step, begin(Lane::Step, label));
            }
            Event::Done { step } => self.end(*step, |title| title.into()),
            Event::Halted { step } => {
                self.end(*step, |title| Tone::Doubtful.of(format!("{title} (stopped here)")));
            }
            Event::Plan(_)
            | Event::Note { .. }
            | Event::Check(_)
            | Event::Finished { .. }
            | Event::Stopped { .. }
            | Event::Status { .. }
            | Event::Other => {}
        }
    }

    fn end(&mut self, step: usize, label: impl FnOnce(&str) -> Text) {
        let index = self.steps.remove(&step);
        let spans = self.stretches.last_mut().map(|stretch| &mut stretch.spans);
        if let Some(span) = spans.zip(index).and_then(|(spans, index)| spans.get_mut(index)) {
            span.label = label(span.label.as_str().trim_end_matches(CUT_SHORT));
        }
    }

    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let Some((first, last)) = self.stretches.first().zip(self.stretches.last()) else {
            return Vec::new();
        };
        let spans = self.stretches.iter().flat_map(|stretch| &stretch.spans);
        let voters = spans.filter_map(|span| span.lane.voters());
        let mut facts =
            vec![("Begun", format!("{:.0}", first.from)), ("Took", length(first.seconds(last.to)))];
        facts.extend(voters.min().map(|fewest| ("Fewest voters", fewest.to_string())));
        facts
    }

    pub fn blocks(&self, gaps: Option<&[Gap]>) -> Vec<Block> {
        if self.is_empty() {
            return Vec::new();
        }
        let writes = match gaps {
            None => "Gaps in etcd's writes were not measured: only a rehearsal writes to etcd.",
            Some([]) => "A steady writer saw no gap in etcd's writes.",
            Some(_) => "Gaps in etcd's writes are as a steady writer saw them.",
        };
        let method = format!("Voters are the members that etcd last listed, up or not. {writes}");
        let mut blocks = vec![Block::Heading("Timeline".into()), Block::Paragraph(method.into())];
        for stretch in &self.stretches {
            if self.stretches.len() > 1 {
                blocks.push(Block::Paragraph(format!("From {:.0}:", stretch.from).into()));
            }
            blocks.push(Block::Timeline(stretch.timeline(gaps)));
        }
        blocks
    }
}

impl Stretch {
    fn timeline(&self, gaps: Option<&[Gap]>) -> Timeline {
        let within =
            gaps.into_iter().flatten().filter(|gap| gap.to > self.from && gap.from < self.to);
        let span = |gap: &Gap| Span {
            from: self.seconds(gap.from),
            to: self.seconds(gap.to.min(self.to)),
            lane: Lane::Gap,
            label: Tone::Bad.of("No write acknowledged"),
        };
        let mut spans: Vec<_> = self.spans.iter().cloned().chain(within.map(span)).collect();
        spans.sort_by(|a, b| a.from.total_cmp(&b.from));
        Timeline { seconds: self.seconds(self.to), spans, has_writer: gaps.is_some() }
    }
}
