//! An operator who knows nothing but the `Next:` line, and which machines are off for good.

use clap::Parser;
use reip::talos_move::runbook::Task;

use super::faults::Fault;
use super::ledger::unhealthy;
use super::operator::Operator;
use super::process::{Line, Report};
use crate::world::{Addresses, name_of};

/// Needing more counts as a dead end.
const COMMANDS: usize = 5;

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
            let on = site.world.nodes().filter(|node| !self.fenced.contains(node));
            on.for_each(|node| site.power_on(node));
        }
    }

    /// The commands of the `Next:` line that the operator may run, best first.
    pub fn advised(&self) -> Vec<String> {
        let next = self.last.as_ref().map_or("", |report| &report.next);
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
            .filter_map(|words| {
                let line = Line::try_parse_from(words.split(' ')).ok()?;
                let are_off = self.fenced_by(&line).iter().all(|node| self.fenced.contains(node));
                let is_known =
                    ["resume", "rescue", "restore", "rollback", "apply"].contains(&&*line.verb);
                let is_possible = is_known && are_off && !words.contains("SUBNET");
                is_possible.then_some((usize::MAX - line.fenced.len(), words))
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
            let lost = |node: &usize| self.fenced.contains(node);
            site.world.nodes().filter(|node| !lost(node)).for_each(|node| site.power_on(node));
            if (0..self.scenario.members).all(|node| lost(&node)) {
                return Ok(0);
            }
        }
        self.pause(90).await;
        let mut tried = Vec::<(String, String)>::new();
        let mut words = if self.has_state() { "resume" } else { "rescue" }.to_owned();
        for count in 1..=COMMANDS {
            let Report { exit, reason, next, tasks, .. } = self.run(&words).await;
            let is_dry = words.contains("--dry-run");
            if exit == 0 && !is_dry {
                return unhealthy(&self.site.now().world, None, &[]).map_or(Ok(count), Err);
            }
            self.do_tasks().await;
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
