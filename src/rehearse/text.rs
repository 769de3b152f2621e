//! How a verdict reads.

use std::fmt;

use anstyle::{AnsiColor, Style};

use super::process::{Phase, Run};
use super::verdict::Voter;
use super::{RoundTrip, Verdict};
use crate::lab::{KubernetesAudit, Loss};
use crate::model::{count, list};
use crate::output::BOLD;

/// Labels, and what stands beside each.
type Facts = Vec<(String, String)>;

impl Verdict {
    pub fn facts(&self) -> Facts {
        let mut facts = Facts::new();
        let mut row = |label: &str, text: String| facts.push((label.into(), text));
        row("Outcome", format!("{} (expected: {})", self.outcome, self.expected));
        if let Some(is_same) = self.same_plan {
            let how = if is_same { "the same steps as" } else { "other steps than" };
            row("Plan", format!("{how} for the real cluster"));
        }
        self.data.iter().for_each(|data| row("Data", data.clone()));
        self.chaos.iter().for_each(|seed| row("Chaos", format!("seed {seed}")));
        self.strikes.iter().for_each(|strike| row("Fault", strike.to_string()));
        if self.runs.len() > 1 {
            row("Commands", commands(&self.runs));
        }
        row("Voters", self.voters.len().to_string());
        for Voter { node, addresses, id, id_kept } in &self.voters {
            let kept = id_kept.map_or("", |kept| if kept { ", kept" } else { ", new" });
            row(&format!("  {node}"), format!("{}  (member ID {id}{kept})", list(addresses)));
        }
        if let Some(KubernetesAudit { nodes, pods, services, .. }) = &self.kubernetes {
            let ready = nodes.values().filter(|node| node.is_ready).count();
            let running = pods.values().filter(|pod| pod.is_ready).count();
            let (nodes, pods, services) = (
                count(nodes.len(), "Node"),
                count(pods.len(), "pod"),
                count(services.len(), "Service"),
            );
            row(
                "Kubernetes",
                format!("{ready} of {nodes} and {running} of {pods} ready, {services}"),
            );
        }
        row("Writes acknowledged", self.writes.acknowledged.to_string());
        row(
            "Writes lost",
            match self.loss {
                None => "unknown: no member serves".into(),
                Some(Loss { lost, after_snapshot: 0, .. }) => lost.to_string(),
                Some(Loss { lost, after_snapshot, .. }) => {
                    format!("{lost}, of which {after_snapshot} came after the restored snapshot")
                }
            },
        );
        row("Longest gap", format!("{:.2} s", self.writes.longest_gap));
        row("Address clashes", self.clashes.len().to_string());
        row("Time", format!("{:.1} s", self.writes.seconds));
        facts
    }
}

impl RoundTrip {
    pub fn facts(&self) -> Facts {
        let back = format!("{}, byte for byte", count(self.restored.len(), "node"));
        vec![("Commands".into(), commands(&self.runs)), ("Original configs".into(), back)]
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        table(f, &self.facts(), &self.phases)?;
        points(f, "Assumed", &self.assumed)?;
        points(f, "Not shown", &self.not_shown)?;
        last_word(f, &self.scenario, &self.failures)
    }
}

impl fmt::Display for RoundTrip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let changing = self.runs.iter().filter(|run| run.has_begun());
        table(f, &self.facts(), changing.flat_map(|run| &run.phases))?;
        points(f, "Not shown", &self.not_shown)?;
        last_word(f, &self.subject(), &self.failures)
    }
}

fn commands(runs: &[Run]) -> String {
    list(runs.iter().filter_map(|run| run.command.first()))
}

fn table<'a>(
    f: &mut fmt::Formatter<'_>,
    facts: &Facts,
    phases: impl IntoIterator<Item = &'a Phase>,
) -> fmt::Result {
    facts.iter().try_for_each(|(label, text)| writeln!(f, "  {label:20} {text}"))?;
    phases
        .into_iter()
        .try_for_each(|Phase { title, seconds }| writeln!(f, "  {seconds:18.1} s {title}"))
}

fn points(f: &mut fmt::Formatter<'_>, heading: &str, points: &[String]) -> fmt::Result {
    if !points.is_empty() {
        writeln!(f, "\n{BOLD}{heading}{BOLD:#}")?;
    }
    points.iter().try_for_each(|point| writeln!(f, "  - {point}"))
}

fn last_word(f: &mut fmt::Formatter<'_>, subject: &str, failures: &[String]) -> fmt::Result {
    let (colour, word) =
        if failures.is_empty() { (AnsiColor::Green, "passed") } else { (AnsiColor::Red, "FAILED") };
    let style: Style = colour.on_default().bold();
    writeln!(f, "\n{BOLD}{subject}{BOLD:#} {style}{word}{style:#}")?;
    failures.iter().try_for_each(|failure| writeln!(f, "  {failure}"))
}
