//! The sections that say how it went.

use super::events::{Check, SeenNode, Snapshot, Status};
use super::{Record, Rehearsal, section};
use crate::model::check::Outcome;
use crate::model::{count, list};
use crate::output::document::{Block, Text, Tone};

impl Record {
    pub(super) fn title(&self, rehearsal: Option<&Rehearsal>) -> String {
        let planned = self.plans().next().map(|plan| (plan.subject(), &plan.cluster));
        let seen =
            self.status.as_ref().map(|(_, status)| (status.purpose.to_string(), &status.cluster));
        let subject = planned.or(seen).map_or("move of a cluster".into(), |(purpose, cluster)| {
            format!("{purpose} of cluster {}", cluster.name)
        });
        match rehearsal {
            Some(_) => format!("Rehearsal of the {subject}"),
            None if self.has_begun() => format!("The {subject}"),
            None => format!("Plan for the {subject}"),
        }
    }

    pub(super) fn result(&self, rehearsal: Option<&Rehearsal>) -> Text {
        match rehearsal {
            None => self.ending(),
            Some(Rehearsal { subject, failures, .. }) if failures.is_empty() => {
                Tone::Good.of(format!("Passed, on {subject}."))
            }
            Some(Rehearsal { subject, .. }) => Tone::Bad.of(format!("Failed, on {subject}.")),
        }
    }

    fn has_begun(&self) -> bool {
        self.status.is_some() || !self.history.is_empty()
    }

    fn ending(&self) -> Text {
        let Some((_, status)) = &self.status else {
            let refused = Tone::Bad.of("Refused. Nothing was changed.");
            return match &self.proposed {
                _ if self.has_begun() => Tone::Bad.of("Unfinished."),
                _ if self.error.is_some() => refused,
                Some(plan) if !plan.ready => refused,
                Some(plan) if !plan.steps.is_empty() => {
                    Tone::Good.of("Ready. Nothing has been changed.")
                }
                _ => Tone::Good.of("Nothing to do."),
            };
        };
        let Status { purpose, steps, steps_done, finished, .. } = status;
        let progress = format!("{steps_done} of the {purpose}'s {steps} steps done.");
        match &self.halt {
            _ if *finished && self.sequel().is_some() => {
                Tone::Doubtful.of(format!("A {purpose} took over, and is finished."))
            }
            _ if *finished => Tone::Good.of(format!("The {purpose} is finished.")),
            Some(halt) if halt.is_operators_turn => {
                Tone::Doubtful.of(format!("Waiting for the operator, with {progress}"))
            }
            Some(_) => Tone::Bad.of(format!("Stopped, with {progress}")),
            None => Tone::Doubtful.of(format!("Running or killed, with {progress}")),
        }
    }

    pub(super) fn summary(&self, rehearsal: Option<&Rehearsal>) -> Vec<Block> {
        let mut facts = Vec::new();
        let mut fact = |label: &str, text: Text| facts.push((label.to_owned(), text));
        if rehearsal.is_some() {
            fact("reip's own report", self.ending());
        }
        if let Some(halt) = &self.halt {
            fact("Reason", Tone::Advice.of(&halt.reason));
            fact("Next", Tone::Advice.of(&halt.advice));
        }
        // An error of several lines points into a file, and needs its layout.
        let (brief, long) = match &self.error {
            Some(error) if error.contains('\n') => (None, Some(error)),
            error => (error.as_ref(), None),
        };
        if let Some(error) = brief {
            fact("Error", Tone::Advice.of(error));
        }
        if let Some(plan) = self.plans().next() {
            let carried = if plan.carry { ", with the machines carried by hand" } else { "" };
            // A lab's ID would pass for the real cluster's.
            if rehearsal.is_none() {
                fact("Cluster ID", plan.cluster.id.as_str().into());
            }
            plan.digest
                .iter()
                .for_each(|digest| fact("Digest of the plan", digest.as_str().into()));
            if !plan.is_about_servers() {
                fact("Strategy", format!("{}{carried}", plan.strategy).into());
            }
        }
        self.history.facts().into_iter().for_each(|(label, text)| fact(label, text.into()));
        if let Some((_, Status { snapshot: Some(Snapshot { file, taken, keys }), .. })) =
            &self.status
            && rehearsal.is_none()
        {
            let age = taken.map_or("unknown age".into(), |taken| format!("{taken:.0}"));
            let text = format!("{}, of {age}, with {}", file.display(), count(*keys, "key"));
            fact("Snapshot", text.into());
        }
        let facts = (!facts.is_empty()).then_some(Block::Facts(facts));
        facts.into_iter().chain(long.cloned().map(Block::Verbatim)).collect()
    }

    pub(super) fn results(&self) -> Vec<Block> {
        let mut blocks = Vec::new();
        if let Some((at, status)) = &self.status {
            let head = &["Node", "Address", "Config", "State"];
            let rows = status.nodes.iter().map(SeenNode::row);
            let title = format!("Nodes as seen at {at:.0}");
            blocks.extend(section(&title, rows, |rows| Block::Table { head, rows }));
            let copies = list(&status.copies);
            blocks.push(Block::Paragraph(match status.quorum {
                true => format!("etcd has quorum, with the data on {copies}.").into(),
                false => Tone::Bad.of(format!("etcd is down. Nodes seen with its data: {copies}.")),
            }));
        }
        let head = &["Result", "Claim", "Evidence"];
        let rows = self.checks.iter().map(Check::row);
        blocks.extend(section("Checks", rows, |rows| Block::Table { head, rows }));
        let notes = self.notes.iter().map(|note| Tone::Advice.of(note));
        blocks.extend(section("Notes", notes, Block::List));
        blocks
    }
}

pub fn verdict(Rehearsal { failures, facts, limits, .. }: &Rehearsal) -> Vec<Block> {
    let advice = |text| Tone::Advice.of(text);
    let facts = facts.iter().map(|(label, text)| (label.clone(), text.into()));
    let sections = [
        section("Why it failed", failures.iter().map(advice), Block::List),
        section("Verdict", facts, Block::Facts),
        section("What this rehearsal cannot show", limits.iter().map(advice), Block::List),
    ];
    sections.into_iter().flatten().collect()
}

impl SeenNode {
    fn row(&self) -> Vec<Text> {
        let config = self.config.as_deref().unwrap_or("unknown");
        [self.name.as_str(), &list(&self.addresses), config, &self.state].map(Text::from).into()
    }
}

impl Check {
    fn row(&self) -> Vec<Text> {
        let result = match self.outcome {
            Outcome::Passed => Tone::Good.of("passed"),
            Outcome::Unproven => Tone::Doubtful.of("unproven"),
            Outcome::Failed => Tone::Bad.of("failed"),
        };
        vec![result, Tone::Advice.of(&self.claim), (&self.detail).into()]
    }
}
