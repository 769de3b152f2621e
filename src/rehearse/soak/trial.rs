//! From a seed to a scenario, a strategy and the faults that meet them. Pure.

use anyhow::{Context, Result};
use clap::ValueEnum;
use fastrand::Rng;

use crate::lab::Scenario;
use crate::lab::fault::{Fault, Kind};
use crate::rehearse::chaos::{Dice, TIMEOUT};

/// No strategy means the scenario's own command.
const SETTINGS: &[(&str, Option<&str>)] = &[
    ("three-nodes", Some("scale-down")),
    ("three-nodes", Some("scale-down")),
    ("three-nodes", Some("together")),
    ("carry", Some("scale-down")),
    ("carry", Some("together")),
    ("routed", Some("rolling")),
    ("routed", Some("rolling")),
    ("five-nodes", Some("scale-down")),
    ("five-nodes", Some("together")),
    ("vip", Some("scale-down")),
    ("firewall", Some("scale-down")),
    ("init-node", Some("scale-down")),
    ("talos-1.7", Some("scale-down")),
    ("downward", Some("together")),
    ("already-moved", None),
    ("already-moved-rebooted", None),
];

#[derive(Clone, Debug, PartialEq)]
pub struct Trial {
    pub seed: u64,
    pub scenario: &'static str,
    pub strategy: Option<&'static str>,
    pub faults: Vec<Fault>,
    pub goes_back: bool,
}

impl Trial {
    pub fn draw(seed: u64) -> Result<Self> {
        let mut rng = Rng::with_seed(seed);
        let (name, strategy) = *rng.choice(SETTINGS).context("no settings")?;
        let scenario = Scenario::load(name)?;
        let mut dice = Dice { rng, scenario: &scenario, shrinks: strategy == Some("scale-down") };

        // Taking the kinds in turn covers them evenly, however few the runs.
        let all = Kind::value_variants();
        let mut kinds = Vec::from_iter(all.get((seed % all.len() as u64) as usize).copied());
        if dice.rng.bool() {
            kinds.extend(dice.rng.choice(all).filter(|kind| !kinds.contains(kind)).copied());
        }
        if dice.rng.u8(..3) == 0 {
            kinds.push(Kind::Kill);
        }
        let faults = kinds.into_iter().filter_map(|kind| dice.fault(kind)).collect();
        // The lab carries machines one way only, and a rescue has nothing to go back to.
        let can_go_back = !scenario.has_new_site() && strategy.is_some();
        Ok(Self {
            seed,
            scenario: name,
            strategy,
            faults,
            goes_back: can_go_back && dice.rng.u8(..5) == 0,
        })
    }

    /// The arguments of the `reip` command that runs it, with `more` among them.
    pub fn arguments(&self, more: &[String]) -> Vec<String> {
        let mut words = vec!["rehearse".into(), format!("--scenario={}", self.scenario)];
        words.extend(self.strategy.map(|strategy| format!("--strategy={strategy}")));
        words.extend(self.faults.iter().map(|fault| format!("--fault={fault}")));
        words.extend(self.goes_back.then(|| "--go-back".into()));
        [words, more.to_vec(), vec!["--".into(), TIMEOUT.into()]].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_gives_one_trial_whose_faults_the_lab_takes() {
        for seed in 0..64 {
            let trial = Trial::draw(seed).unwrap();
            assert_eq!(trial, Trial::draw(seed).unwrap());
            assert!(!trial.faults.is_empty());
            let scenario = Scenario::load(trial.scenario).unwrap();
            for fault in trial.faults {
                fault.to_string().parse::<Fault>().unwrap().check(&scenario).unwrap();
            }
        }
    }
}
