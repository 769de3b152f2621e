//! The sections that say what was planned.

use std::collections::BTreeMap;

use super::events::{Finding, Plan, PlannedNode, PlannedStep};
use super::section;
use crate::model::{Severity, count, list};
use crate::output::document::{Block, Text, Tone};
use crate::output::plan::from_to;
use crate::talos_move::runbook::Purpose;

/// On a page, the diffs after these start folded.
const OPEN_DIFFS: usize = 4;

impl Plan {
    pub(super) fn subject(&self) -> String {
        self.subject.clone().unwrap_or(self.purpose.to_string())
    }

    pub(super) fn is_about_servers(&self) -> bool {
        self.subject() != self.purpose.to_string()
    }

    /// What whoever approves it must see.
    pub(super) fn overview(&self) -> Vec<Block> {
        let symptoms = self.diagnosis.iter().map(|symptom| Text::from(&symptom.text));
        let findings = self.findings.iter().map(Finding::row);
        let (head, row): (&[_], fn(&_) -> _) = match self.is_about_servers() {
            true => (&["Node", "DNS", "NTP", "Reboots"], PlannedNode::servers),
            false => (&["Node", "Role", "Before", "After", "etcd", "Reboots"], PlannedNode::row),
        };
        let nodes = self.nodes.iter().map(row);
        let sections = [
            section("What had happened", symptoms, Block::List),
            section("Nodes before and after", nodes, |rows| Block::Table { head, rows }),
            section("Findings", findings, |rows| Block::Table {
                head: &["Kind", "Finding", "What to do"],
                rows,
            }),
            section(
                "Left to change by hand",
                self.findings.iter().flat_map(|own| &own.details).map(Text::from),
                Block::List,
            ),
        ];
        sections.into_iter().flatten().collect()
    }

    pub(super) fn details(&self, with_steps: bool) -> Vec<Block> {
        let is_feasible = self.ready || self.purpose != Purpose::Move;
        let steps = self.steps.iter().filter(|_| with_steps && is_feasible).map(PlannedStep::row);
        let sections = [
            section(
                "What the plan expects",
                self.expectations().into_iter().filter(|_| is_feasible),
                Block::Facts,
            ),
            section("Assumed to move", self.assumed(), Block::List),
            section("Planned steps", steps, |rows| Block::Table {
                head: &["Step", "Phase", "What"],
                rows,
            }),
            self.diffs(),
        ];
        sections.into_iter().flatten().collect()
    }

    fn expectations(&self) -> Vec<(String, Text)> {
        let Some(outlook) = &self.outlook else { return Vec::new() };
        let mut facts = vec![("Reboots", outlook.reboots_in_words())];
        facts.extend(self.estimate.map(|estimate| ("Duration", estimate.to_string())));
        if matches!(self.purpose, Purpose::Move | Purpose::Rollback) {
            let copies = count(outlook.fewest_copies, "member");
            facts.push(("Outage of the API", outlook.outage.to_string()));
            facts.push(("Data", format!("never on fewer than {copies}, and in a snapshot")));
        }
        if self.purpose == Purpose::Move {
            facts.push(("Undo", outlook.undo()));
        }
        facts.extend(self.manual.iter().map(|task| ("By hand", task.clone())));
        facts.into_iter().map(|(label, text)| (label.into(), Tone::Advice.of(text))).collect()
    }

    fn assumed(&self) -> impl Iterator<Item = Text> {
        let mut nodes: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for node in &self.nodes {
            for change in node.changes.iter().filter(|change| change.assumed) {
                nodes.entry((&change.old, &change.new, change.role)).or_default().push(&node.name);
            }
        }
        nodes.into_iter().map(|((old, new, role), mut nodes)| {
            nodes.dedup();
            format!("{old} to {new}: {role} on {}", list(nodes)).into()
        })
    }

    fn diffs(&self) -> Vec<Block> {
        let diff = |(index, node): (usize, &PlannedNode)| Block::Diff {
            title: node.name.to_string(),
            notes: node
                .pins
                .iter()
                .map(|pin| format!("Besides the pairs, {pin}.").into())
                .collect(),
            lines: node.diff.clone(),
            is_open: index < OPEN_DIFFS,
        };
        let changed = self.nodes.iter().filter(|node| !node.diff.is_empty());
        let mut blocks: Vec<_> = changed.enumerate().map(diff).collect();
        blocks.extend(self.objects.iter().map(|own| Block::Diff {
            title: own.object.to_string(),
            notes: Vec::new(),
            lines: own.diff.clone(),
            is_open: true,
        }));
        if !blocks.is_empty() {
            blocks.insert(0, Block::Heading("Config changes".into()));
        }
        blocks
    }
}

impl PlannedNode {
    fn servers(&self) -> Vec<Text> {
        let [dns, ntp] = [&self.dns, &self.ntp].map(|servers| from_to(servers.clone()));
        [self.name.as_str(), &dns, &ntp, &self.reboots.to_string()].map(Text::from).into()
    }

    fn row(&self) -> Vec<Text> {
        let role = if self.control_plane { "control plane" } else { "worker" };
        let (from, etcd) = (list(&self.from), self.etcd.as_deref().unwrap_or("-"));
        let to = if self.from == self.to { "unchanged".into() } else { list(&self.to) };
        [self.name.as_str(), role, &from, &to, etcd, &self.reboots.to_string()]
            .map(Text::from)
            .into()
    }
}

impl PlannedStep {
    fn row(&self) -> Vec<Text> {
        [&self.number.to_string(), &self.phase, &self.title].map(Text::from).into()
    }
}

impl Finding {
    fn row(&self) -> Vec<Text> {
        let kind = match self.severity {
            Severity::Blocker => Tone::Bad.of("blocker"),
            Severity::Warning => Tone::Doubtful.of("warning"),
            Severity::Note => "note".into(),
        };
        vec![kind, Tone::Advice.of(&self.reason), Tone::Advice.of(&self.fix)]
    }
}
