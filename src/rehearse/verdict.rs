//! Judges a rehearsal. From reip it takes the exit status and the timing; all else is the lab's word.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;

use anstyle::{AnsiColor, Style};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::operator::Story;
use super::process::{Phase, Run};
use crate::lab::scenario::Ending;
use crate::lab::{Audit, Clash, Loss, Scenario, Writes};
use crate::text::{count, list};

#[derive(Debug, Serialize, Deserialize)]
pub struct Verdict {
    pub scenario: String,
    pub passed: bool,
    /// Why it did not pass.
    pub failures: Vec<String>,
    pub outcome: Ending,
    pub expected: Ending,
    pub voters: Vec<Voter>,
    pub addresses: BTreeMap<String, BTreeSet<IpNet>>,
    pub writes: Writes,
    pub loss: Option<Loss>,
    pub split: bool,
    pub clashes: Vec<Clash>,
    pub phases: Vec<Phase>,
    pub runs: Vec<Run>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Voter {
    pub node: String,
    pub addresses: BTreeSet<IpAddr>,
    pub id: String,
    /// Unknown if the member did not serve at the start.
    pub id_kept: Option<bool>,
}

impl Verdict {
    pub fn new(scenario: &Scenario, story: Story, before: &Audit, after: Audit) -> Self {
        let outcome = match story.runs.last().and_then(|run| run.exit) {
            Some(0) => Ending::Done,
            Some(2) if story.runs.len() == 1 => Ending::Refused,
            _ => Ending::Failed,
        };
        let expected = scenario.expect.outcome;
        let mut failures = Vec::new();
        if outcome != expected {
            let reason = story.runs.last().map(|run| &*run.reason).filter(|why| !why.is_empty());
            let reason = reason.map(|why| format!(": {why}")).unwrap_or_default();
            failures.push(format!("the outcome is {outcome}, not {expected}{reason}"));
        }
        failures.extend(harm(&after));
        if outcome == expected {
            failures.extend(misplaced(&scenario.expect.addresses, &after));
        }
        if outcome == Ending::Done {
            failures.extend(ailments(scenario, &after));
        }
        Self {
            scenario: scenario.source.display().to_string(),
            passed: failures.is_empty(),
            failures,
            outcome,
            expected,
            voters: voters(before, &after),
            addresses: after.addresses,
            writes: after.writes,
            loss: after.loss,
            split: after.split,
            clashes: after.clashes,
            phases: phases(&story.runs),
            runs: story.runs,
        }
    }
}

fn voters(before: &Audit, after: &Audit) -> Vec<Voter> {
    let voters = after.etcd.iter().filter_map(|(node, seen)| {
        let own = seen.members.iter().find(|member| member.id == seen.id && !member.is_learner)?;
        Some(Voter {
            node: node.clone(),
            addresses: own.peers.clone(),
            id: own.id.clone(),
            id_kept: before.etcd.get(node).map(|earlier| earlier.id == own.id),
        })
    });
    voters.collect()
}

/// What no outcome excuses.
fn harm(audit: &Audit) -> Vec<String> {
    let mut found: Vec<_> = audit.clashes.iter().map(Clash::to_string).collect();
    if audit.split {
        found.push("a second etcd cluster took writes".into());
    }
    if let Some(Loss { lost: lost @ 1.., .. }) = audit.loss {
        found.push(format!("{} lost", count(lost, "acknowledged write")));
    }
    found
}

fn misplaced(wanted: &BTreeMap<String, Vec<IpNet>>, audit: &Audit) -> Vec<String> {
    let wrong = wanted.iter().filter_map(|(node, wanted)| {
        let held = audit.addresses.get(node).cloned().unwrap_or_default();
        (held != wanted.iter().copied().collect())
            .then(|| format!("{node} has the addresses {}, not {}", list(held), list(wanted)))
    });
    wrong.collect()
}

/// Every control plane must be a voter of the one cluster, listed where it is, and nobody else.
fn ailments(scenario: &Scenario, audit: &Audit) -> Vec<String> {
    let mut found = Vec::new();
    let ids: BTreeSet<_> = audit.etcd.values().map(|seen| &seen.id).collect();
    for node in scenario.control_planes().map(|node| &node.name) {
        let Some(seen) = audit.etcd.get(node) else {
            found.push(format!("etcd on {node} does not serve"));
            continue;
        };
        if seen.members.iter().map(|member| &member.id).collect::<BTreeSet<_>>() != ids {
            let names = list(seen.members.iter().map(|member| &member.name));
            found.push(format!("{node} lists other members than those that serve: {names}"));
        }
        let held: BTreeSet<_> =
            audit.addresses.get(node).into_iter().flatten().map(IpNet::addr).collect();
        for own in seen.members.iter().filter(|member| member.id == seen.id) {
            if own.is_learner || !own.peers.is_subset(&held) {
                found.push(format!("{node} is no voter at its own address: {}", list(&own.peers)));
            }
        }
    }
    found
}

/// A phase that was resumed counts once.
fn phases(runs: &[Run]) -> Vec<Phase> {
    let mut all: Vec<Phase> = Vec::new();
    for phase in runs.iter().flat_map(|run| &run.phases) {
        match all.iter_mut().find(|earlier| earlier.title == phase.title) {
            Some(earlier) => earlier.seconds += phase.seconds,
            None => all.push(phase.clone()),
        }
    }
    all
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const BOLD: Style = Style::new().bold();
        let mut row = |label: &str, text: String| writeln!(f, "  {label:20} {text}");
        row("Outcome", format!("{} (expected: {})", self.outcome, self.expected))?;
        row("Voters", self.voters.len().to_string())?;
        for Voter { node, addresses, id, id_kept } in &self.voters {
            let kept = id_kept.map_or("", |kept| if kept { ", kept" } else { ", new" });
            row(&format!("  {node}"), format!("{}  (member ID {id}{kept})", list(addresses)))?;
        }
        row("Writes acknowledged", self.writes.acknowledged.to_string())?;
        row(
            "Writes lost",
            match self.loss {
                None => "unknown: no member serves".into(),
                Some(Loss { lost, after_snapshot: 0, .. }) => lost.to_string(),
                Some(Loss { lost, after_snapshot, .. }) => {
                    format!("{lost}, of which {after_snapshot} came after the restored snapshot")
                }
            },
        )?;
        row("Longest gap", format!("{:.2} s", self.writes.longest_gap))?;
        row("Address clashes", self.clashes.len().to_string())?;
        row("Time", format!("{:.1} s", self.writes.seconds))?;
        for Phase { title, seconds } in &self.phases {
            row(&format!("{seconds:18.1} s"), title.clone())?;
        }
        let (colour, word) =
            if self.passed { (AnsiColor::Green, "passed") } else { (AnsiColor::Red, "FAILED") };
        let style = colour.on_default().bold();
        writeln!(f, "\n{BOLD}{}{BOLD:#} {style}{word}{style:#}", self.scenario)?;
        self.failures.iter().try_for_each(|failure| writeln!(f, "  {failure}"))
    }
}
