//! Plays the person at the keyboard: runs reip, reads what it says, and does that.

use std::io::Write;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::process::Run;
use crate::lab::scenario::Source;
use crate::lab::{self, Power, Request, Scenario};

/// Nobody would go on for ever.
const MOST_RUNS: usize = 12;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Story {
    pub runs: Vec<Run>,
}

#[derive(Debug)]
pub struct Operator<'a> {
    scenario: &'a Scenario,
    flags: Vec<String>,
}

impl<'a> Operator<'a> {
    pub fn new(scenario: &'a Scenario, flags: &[String]) -> Self {
        Self { scenario, flags: overriding(&scenario.flags, flags) }
    }

    pub fn work(self) -> Result<Story> {
        let mut story = Story::default();
        let apply = ["apply".to_owned(), lab::mapping()?.display().to_string()];
        let mut next = Some([&apply, &self.flags[..]].concat());
        while let Some(command) = next.filter(|_| story.runs.len() < MOST_RUNS) {
            say(format_args!("reip {}", command.join(" ")));
            let run = Run::of(command)?;
            next = (run.exit == Some(3) && self.do_tasks(&run.reason)?)
                .then(|| [vec!["resume".into()], self.limits()].concat());
            story.runs.push(run);
        }
        Ok(story)
    }

    /// Does what reip waits for, and says whether there was anything that it could do.
    fn do_tasks(&self, asked: &str) -> Result<bool> {
        let (leases, carry) =
            (asked.contains("DHCP reservation"), asked.contains("move these machines"));
        if leases {
            say("changes the DHCP reservations");
            for node in self.scenario.nodes.iter().filter(|node| node.source == Source::Dhcp) {
                let wanted = self.scenario.expect.addresses.get(&node.name);
                if let Some(address) = wanted.and_then(|addresses| addresses.first()) {
                    Request::Lease { node: node.name.clone(), address: *address }.ask()?;
                }
            }
        }
        if carry {
            say("carries the machines over, and switches them all on");
            if self.scenario.has_new_site() {
                Request::Carry.ask()?;
            }
            let nodes = self.scenario.nodes.iter().map(|node| node.name.clone()).collect();
            Request::Power { state: Power::On, nodes }.ask()?;
        }
        Ok(leases || carry)
    }

    /// The flags that every command takes.
    fn limits(&self) -> Vec<String> {
        let lasts = |flag: &&[String]| ["--timeout", "--allow-wipe"].contains(&name(flag));
        split(&self.flags).filter(lasts).flatten().cloned().collect()
    }
}

/// Each flag with its values.
fn split(flags: &[String]) -> impl Iterator<Item = &[String]> {
    flags.chunk_by(|_, next| !next.starts_with('-'))
}

fn name(flag: &[String]) -> &str {
    flag.first().and_then(|word| word.split('=').next()).unwrap_or_default()
}

fn overriding(usual: &[String], given: &[String]) -> Vec<String> {
    let kept = split(usual).filter(|flag| split(given).all(|other| name(other) != name(flag)));
    kept.flatten().chain(given).cloned().collect()
}

fn say(what: impl std::fmt::Display) {
    const STYLE: anstyle::Style = anstyle::AnsiColor::Cyan.on_default().bold();
    let _ = writeln!(anstream::stderr(), "\n{STYLE}operator:{STYLE:#} {what}");
}
