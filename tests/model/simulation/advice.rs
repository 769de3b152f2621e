//! An operator who knows nothing but the `Next:` line, and which machines are off for good.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fs;
use std::net::IpAddr;

use clap::Parser;
use reip::talos_move::runbook::Task;

use super::faults::Fault;
use super::ledger::unhealthy;
use super::operator::Operator;
use super::process::{Line, PAIRS, Report};
use crate::world::{Addresses, name_of};

/// The cluster must be healthy after so many commands.
const COMMANDS: usize = 5;
/// A move that a recovery has put off may then take one more.
const AT_MOST: usize = COMMANDS + 1;

impl Operator {
    /// Does by hand what the last stop has asked for.
    pub async fn do_tasks(&mut self) {
        let tasks = self.last.as_mut().map(|report| std::mem::take(&mut report.tasks));
        for task in tasks.unwrap_or_default() {
            let Task::Carry { machines } = task else { continue };
            self.pause(10).await;
            let mut site = self.site.now();
            site.tell("the machines are carried");
            site.change(|world| world.carry(Addresses::of(machines.iter().map(|(_, to)| *to))));
            drop(site);
            self.switch_on();
        }
    }

    fn switch_on(&self) {
        let mut site = self.site.now();
        let on = site.world.nodes().filter(|node| !self.fenced.contains(node));
        on.for_each(|node| site.power_on(node));
    }

    /// The pairs that the last plan asks for: those that it spells out, or else the true ones for the
    /// addresses that did not answer.
    fn pairs(&self) -> Vec<String> {
        let Some(Report { reason, fixes, .. }) = &self.last else { return Vec::new() };
        let site = self.site.now();
        let true_pair = |old: &str| {
            let is_at = |at: IpAddr| at.to_string() == old;
            let was_there = |node: &usize| {
                is_at(self.scenario.old_address(*node)) || is_at(self.scenario.new_address(*node))
            };
            let now = site.world.reached(site.world.nodes().find(was_there)?).list().pop_first();
            Some(format!("{old}: {}\n", now.filter(|now| !is_at(*now))?))
        };
        let heir = site.world.nodes().find(|node| site.world.serves(*node));
        let heir = heir.and_then(|node| site.world.reached(node).list().pop_first());
        let pair = |line: &str| match line.split_once(": ")? {
            ("OLD-ADDRESS", _) => Some(reason.split([' ', ',']).filter_map(true_pair).collect()),
            (old, "NEW-ADDRESS") => Some(vec![format!("{old}: {}\n", heir?)]),
            (old, new) => Some(vec![format!("{old}: {}\n", new.parse::<IpAddr>().ok()?)]),
        };
        let lines = fixes.iter().filter_map(|fix| fix.split('`').skip(1).step_by(2).find_map(pair));
        let mut ends = BTreeSet::new();
        let once = |line: String| match line.trim().split_once(": ") {
            Some((_, new)) if !ends.insert(new.to_owned()) => {
                format!("endpoint: https://{new}:6443\n")
            }
            _ => line,
        };
        lines.flatten().map(once).collect()
    }

    /// The commands of the `Next:` line that the operator may run, best first.
    pub fn advised(&self) -> Vec<String> {
        let next = self.last.as_ref().map_or("", |report| &report.next);
        let (file, mut pairs) = (self.folder.join(PAIRS), self.pairs());
        let mapping = if pairs.is_empty() { "rescue MAPPING" } else { &format!("rescue {PAIRS}") };
        let earlier = fs::read_to_string(&file).unwrap_or_default();
        pairs.retain(|line| !earlier.contains(line));
        fs::write(file, earlier + &pairs.concat()).unwrap();
        let site = self.site.now();
        let owed = |node: &usize| {
            let own = site.data.replicas[*node].as_ref().filter(|_| !self.fenced.contains(node));
            own.map(|own| site.ledger.owed().filter(|write| own.has(*write)).count())
        };
        let real = name_of(site.world.nodes().max_by_key(owed).unwrap());
        let root = self.folder.parent().unwrap().display();
        let quoted = next.split('`').skip(1).step_by(2).filter_map(|it| it.strip_prefix("reip "));
        let commands = quoted
            .map(|words| words.replace("NODE", real.as_str()).replace(&format!("{root}/"), ""))
            .map(|words| words.replace("rescue MAPPING", mapping))
            .filter_map(|words| {
                let line = Line::try_parse_from(words.split(' ')).ok()?;
                // One that was shut down to be carried, and has booted here, is out of reach until then.
                let is_packed = |node: &usize| {
                    let own = site.world.machines[*node].addresses();
                    site.world.awaits_carry
                        && own == Addresses::at(self.scenario.new_address(*node))
                };
                let are_off = (self.fenced_by(&line).iter())
                    .all(|node| self.fenced.contains(node) || is_packed(node));
                let is_known =
                    ["resume", "rescue", "restore", "rollback", "apply"].contains(&&*line.verb);
                let is_possible = is_known && are_off && !words.contains("SUBNET");
                let has_news = !pairs.is_empty() && words.contains(PAIRS);
                is_possible.then_some((Reverse((line.fenced.len(), has_news)), words))
            });
        let mut commands = Vec::from_iter(commands);
        commands.sort_by_key(|(rank, _)| *rank);
        commands.into_iter().map(|(_, words)| words).collect()
    }

    /// Repairs the world, and follows the advice. Gives the last stop if that does not end healthy.
    pub async fn recover(&mut self) -> Result<usize, String> {
        self.do_tasks().await;
        self.suffer(Fault::Heal);
        {
            let mut site = self.site.now();
            site.loses_a_reply = false;
            site.change(|world| world.in_reach = Addresses::ALL);
        }
        self.switch_on();
        if (0..self.scenario.members).all(|node| self.fenced.contains(&node)) {
            return Ok(0);
        }
        self.pause(90).await;
        let mut tried = Vec::<(String, String)>::new();
        let mut words = if self.has_state() { "resume" } else { "rescue" }.to_owned();
        for count in 1..=AT_MOST {
            let Report { exit, reason, next, tasks, .. } = self.run(&words).await;
            let is_dry = words.contains("--dry-run");
            if exit == 0 && !is_dry {
                return unhealthy(&self.site.now().world, None, &[]).map_or(Ok(count), Err);
            }
            if count == COMMANDS && unhealthy(&self.site.now().world, None, &[]).is_some() {
                return Err(format!("`reip {words}`: {reason}"));
            }
            self.do_tasks().await;
            if next.contains(" is on ") || next.contains(" are on") || next.contains("the power") {
                self.switch_on();
            }
            self.pause(30).await;
            if next.starts_with("Move this file aside") {
                self.lose_state();
            }
            let has_helped = !tasks.is_empty() || next.starts_with("Move this file aside");
            tried.push((words.clone(), if has_helped { String::new() } else { reason.clone() }));
            // A command that has led to this very stop is tried again only if there is no other.
            let is_spent = |next: &String| {
                tried.contains(&(next.clone(), reason.clone()))
                    || tried.iter().filter(|(own, _)| own == next).count() > 2
            };
            let for_real = (is_dry && exit == 0).then(|| words.replace(" --dry-run", ""));
            let advised = self.advised();
            let untried = advised.iter().find(|it| !is_spent(it));
            let next = for_real.or(untried.or(advised.first()).cloned());
            let Some(next) = next else { return Err(format!("`reip {words}`: {reason}")) };
            words = next;
        }
        let (words, reason) = tried.pop().unwrap();
        Err(format!("`reip {words}`: {reason}"))
    }
}
