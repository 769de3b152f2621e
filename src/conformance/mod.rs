//! Tries what reip relies on against a cluster, through the Talos API and etcd alone, and destroys it.
//!
//! `facts` says what is expected. Facts that need the same preparation share an experiment, and each
//! experiment begins with three healthy members.

mod cluster;
mod configs;
mod facts;
mod looking;
mod membership;
mod recovery;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Serialize;

pub use self::cluster::{Cluster, Patience};
use self::facts::Experiment;
pub use self::facts::Fact;
use crate::engine::Failure;
use crate::guard::{Call, Permit};
use crate::model::{Release, count};
use crate::talos_move::drive::Permits;

#[expect(clippy::disallowed_methods, reason = "the operator has given up this cluster")]
fn unguarded<C>(call: C) -> Permit<C> {
    Permit::unguarded(call)
}

struct Unguarded;

impl Permits for Unguarded {
    async fn permit<C: Call>(&self, call: C) -> Result<Permit<C>, Failure> {
        Ok(unguarded(call))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "result", content = "detail", rename_all = "kebab-case")]
pub enum Verdict {
    Holds,
    /// What was seen instead.
    Differs(String),
    /// What stood in the way.
    NotChecked(String),
}

#[derive(Debug, Serialize)]
pub struct Row {
    pub fact: String,
    pub says: String,
    #[serde(flatten)]
    pub verdict: Verdict,
}

#[derive(Debug, Serialize)]
pub struct Report {
    pub talos: String,
    pub facts: Vec<Row>,
}

/// What an experiment has found so far.
#[derive(Debug, Default)]
struct Seen(BTreeMap<Fact, Verdict>);

impl Seen {
    /// `observed` is told only if the fact differs.
    fn note(&mut self, fact: Fact, holds: bool, observed: impl fmt::Debug) {
        self.0.insert(
            fact,
            if holds { Verdict::Holds } else { Verdict::Differs(format!("{observed:?}")) },
        );
    }

    /// For a fact that holds if this has succeeded, and that the rest of the experiment builds on.
    fn require<T>(&mut self, fact: Fact, outcome: anyhow::Result<T>) -> anyhow::Result<T> {
        let objection = outcome.as_ref().err().map(|error| Verdict::Differs(format!("{error:#}")));
        self.0.insert(fact, objection.unwrap_or(Verdict::Holds));
        outcome.map_err(|_| anyhow::anyhow!("it builds on {}, which differs", fact.name()))
    }

    fn skip(&mut self, fact: Fact, why: impl ToString) {
        self.0.insert(fact, Verdict::NotChecked(why.to_string()));
    }
}

/// `progress` gets each row as soon as its experiment is over.
pub async fn run(cluster: &Cluster, wanted: &BTreeSet<Fact>, progress: impl Fn(&Row)) -> Report {
    let (mut facts, mut is_lost) = (Vec::new(), None);
    for experiment in BTreeSet::from_iter(wanted.iter().map(|fact| fact.experiment())) {
        let mut seen = Seen::default();
        if is_lost.is_none() {
            is_lost = cluster
                .heal()
                .await
                .err()
                .map(|error| format!("the cluster did not become healthy: {error:#}"));
        }
        let obstacle = match is_lost.clone() {
            Some(why) => Some(why),
            None => {
                experiment.run(cluster, &mut seen).await.err().map(|error| format!("{error:#}"))
            }
        };
        for fact in wanted.iter().filter(|fact| fact.experiment() == experiment) {
            let verdict = seen
                .0
                .remove(fact)
                .unwrap_or(Verdict::NotChecked(obstacle.clone().unwrap_or_default()));
            progress(facts.push_mut(Row { fact: fact.name(), says: fact.says(), verdict }));
        }
    }
    let Release { line, patch } = cluster.release;
    Report { talos: format!("{line}.{patch}"), facts }
}

impl Experiment {
    async fn run(self, cluster: &Cluster, seen: &mut Seen) -> anyhow::Result<()> {
        match self {
            Self::Look => looking::look(cluster, seen).await,
            Self::Refusals => looking::refusals(cluster, seen).await,
            Self::Leadership => looking::leadership(cluster, seen).await,
            Self::Modes => configs::modes(cluster, seen).await,
            Self::Addresses => configs::addresses(cluster, seen).await,
            Self::Reboot => configs::reboot(cluster, seen).await,
            Self::Leave => membership::leave(cluster, seen).await,
            Self::Rejoin => membership::rejoin(cluster, seen).await,
            Self::Removal => membership::removal(cluster, seen).await,
            Self::SecondCluster => membership::second_cluster(cluster, seen).await,
            Self::NoQuorum => recovery::without_quorum(cluster, seen).await,
            Self::Restore => recovery::restore(cluster, seen).await,
        }
    }
}

impl Report {
    pub fn differs(&self) -> bool {
        self.facts.iter().any(|row| matches!(row.verdict, Verdict::Differs(_)))
    }

    /// An experiment may have broken off before it could judge anything.
    pub fn holds_any(&self) -> bool {
        self.facts.iter().any(|row| row.verdict == Verdict::Holds)
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { fact, says, verdict } = self;
        match verdict {
            Verdict::Holds => write!(f, "holds        {fact}: {says}"),
            Verdict::Differs(seen) => {
                write!(f, "DIFFERS      {fact}: {says}\n             Seen instead: {seen}")
            }
            Verdict::NotChecked(why) => {
                write!(f, "not checked  {fact}: {says}\n             Because {why}")
            }
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let number = |is_it: fn(&Verdict) -> bool| {
            self.facts.iter().filter(|row| is_it(&row.verdict)).count()
        };
        writeln!(
            f,
            "Talos {}: of {}, {} held, {} differed and {} could not be checked.",
            self.talos,
            count(self.facts.len(), "fact"),
            number(|own| *own == Verdict::Holds),
            number(|own| matches!(own, Verdict::Differs(_))),
            number(|own| matches!(own, Verdict::NotChecked(_))),
        )
    }
}
