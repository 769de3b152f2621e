//! A soak's results, in Markdown.

use std::fmt;

use clap::ValueEnum;

use super::Record;
use super::trial::Trial;
use crate::lab::fault::Kind;
use crate::lab::scenario::Ending;
use crate::model::list;
use crate::rehearse::Verdict;

type Column = (&'static str, fn(&Verdict, &Trial) -> bool);

const COLUMNS: [Column; 9] = [
    ("Finished by `resume` alone", |it, trial| {
        it.is_sound() && it.took_only_resume(trial.goes_back)
    }),
    ("of which never stopped", |it, _| it.is_sound() && it.stops() == 0),
    ("of which needed `--fenced`", |it, trial| {
        let mut words = it.runs.iter().flat_map(|run| &run.command);
        it.is_sound()
            && it.took_only_resume(trial.goes_back)
            && words.any(|word| word == "--fenced")
    }),
    ("Finished by another command", |it, trial| {
        it.is_sound() && !it.took_only_resume(trial.goes_back)
    }),
    ("Rolled back", |it, _| it.is_sound() && it.outcome == Ending::RolledBack),
    ("Wipes", |it, _| !it.wiped.is_empty()),
    ("Splits", |it, _| it.split),
    ("Lost writes", |it, _| it.loss.is_some_and(|loss| loss.lost > 0)),
    ("Loss unknown", |it, _| it.loss.is_none()),
];

#[derive(Debug, Default)]
pub struct Table(Vec<Record>);

impl Table {
    pub(super) fn add(&mut self, record: Record) {
        self.0.push(record);
        self.0.sort_by_key(|record| record.trial.seed);
    }

    pub fn passed(&self) -> bool {
        self.0.iter().all(Record::is_sound)
    }

    fn row(
        &self,
        f: &mut fmt::Formatter<'_>,
        label: &str,
        is_in: impl Fn(&Record) -> bool,
    ) -> fmt::Result {
        let records = Vec::from_iter(self.0.iter().filter(|record| is_in(record)));
        if records.is_empty() {
            return Ok(());
        }
        write!(f, "| {label} | {} |", records.len())?;
        for (_, holds) in COLUMNS {
            let is_counted = |record: &&&Record| {
                record.verdict.as_ref().is_some_and(|it| holds(it, &record.trial))
            };
            write!(f, " {} |", records.iter().filter(is_counted).count())?;
        }
        writeln!(f, " {} |", records.iter().filter(|record| !record.is_sound()).count())
    }
}

impl Record {
    /// The faults that struck or, with no verdict to tell, those that were drawn.
    fn kinds(&self) -> Vec<Kind> {
        match &self.verdict {
            Some(verdict) => verdict.strikes.iter().map(|strike| strike.fault).collect(),
            None => self.trial.faults.iter().map(|fault| fault.kind).collect(),
        }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| Fault | Runs | {} | Failed |", COLUMNS.map(|(head, _)| head).join(" | "))?;
        writeln!(f, "|---|{}", "--:|".repeat(COLUMNS.len() + 2))?;
        for kind in Kind::value_variants() {
            self.row(f, &format!("`{kind}`"), |record| record.kinds().contains(kind))?;
        }
        self.row(f, "none struck", |record| record.kinds().is_empty())?;
        self.row(f, "**all runs**", |_| true)?;
        let mut failed = self.0.iter().filter(|record| !record.is_sound());
        failed.try_for_each(|record| write!(f, "\n- {record}"))?;
        writeln!(f)
    }
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (trial, how) = (&self.trial, self.trial.strategy.unwrap_or("rescue"));
        write!(f, "seed {}: {}, {how}; {}: ", trial.seed, trial.scenario, list(self.kinds()))?;
        let Some(verdict) = &self.verdict else { return f.write_str("FAILED: no verdict") };
        if !verdict.is_sound() {
            return write!(f, "FAILED: {}", verdict.failures.join("; "));
        }
        let commands = list(verdict.runs.iter().filter_map(|run| run.command.first()));
        write!(f, "{} in {:.0} s ({commands})", verdict.outcome, verdict.writes.seconds)
    }
}
