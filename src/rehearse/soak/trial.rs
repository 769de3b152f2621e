//! From a seed to a scenario, a strategy and the faults that meet them. Pure.

use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueEnum;
use fastrand::Rng;

use crate::lab::fault::{Fault, Kind, Seconds};
use crate::lab::scenario::Site;
use crate::lab::{Call, Point, Scenario};

/// Long enough for any wait of a healthy move on a busy machine.
const TIMEOUT: &str = "--timeout=20s";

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
    goes_back: bool,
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

struct Dice<'a> {
    rng: Rng,
    scenario: &'a Scenario,
    shrinks: bool,
}

impl Dice<'_> {
    fn fault(&mut self, kind: Kind) -> Option<Fault> {
        let mut fault = Fault::new(kind);
        if kind == Kind::TruncatedSnapshot {
            fault.nth = self.nth(if self.shrinks { 2 } else { 1 });
            return Some(fault);
        }
        if kind.hits_an_address() {
            let node = self.rng.choice(&self.scenario.nodes)?;
            let wanted = self.scenario.expect.addresses.get(&node.name)?.first()?.addr();
            let network = self.scenario.network_around(wanted).ok()?;
            let is_gateway = matches!(kind, Kind::NoGateway | Kind::NoForwarding);
            fault.address = Some(if is_gateway { network.gateway } else { wanted });
            // What is there from the start must be found, so it must be where reip can look.
            let is_in_sight = network.site == Site::Old && self.scenario.mishap.is_none();
            if is_in_sight && self.rng.u8(..3) == 0 {
                return Some(fault);
            }
        }
        self.trigger(&mut fault)?;
        let is_in_the_call = matches!(kind, Kind::LostReply | Kind::Hang);
        if !is_in_the_call && self.rng.bool() {
            fault.delay = self.seconds(0..4_000);
        }
        if kind.hits_a_node() && self.rng.u8(..3) == 0 {
            let members = Vec::from_iter(self.scenario.control_planes());
            fault.node = Some(self.rng.choice(members)?.name.clone());
        }
        // reip rightly never gives up on a Leave, so no operator would come to mend a hang.
        if kind == Kind::Hang || self.rng.bool() {
            fault.lasts = self.seconds(500..if kind == Kind::Hang { 40_000 } else { 10_000 });
        }
        Some(fault)
    }

    /// Chooses among the calls that such a run makes, each with how often it does at least.
    fn trigger(&mut self, fault: &mut Fault) -> Option<()> {
        let members = u32::try_from(self.scenario.control_planes().count()).ok()?;
        let restart = if self.scenario.has_new_site() { Call::Shutdown } else { Call::Reboot };
        let mut calls = vec![(Call::ApplyConfiguration, 2 * members), (restart, members)];
        if self.shrinks {
            calls.extend([(Call::EtcdLeaveCluster, members - 1), (Call::EtcdSnapshot, 2)]);
            calls.extend([(Call::ApplyConfiguration, 2 * members + 3), (restart, members)]);
        }
        let (call, times) = self.rng.choice(calls)?;
        let has_midway = Point::Midway.check(Some(call)).is_ok();
        let points =
            [Point::Before, Point::After].into_iter().chain(has_midway.then_some(Point::Midway));
        fault.when = self.rng.choice(Vec::from_iter(points));
        (fault.call, fault.nth) = (Some(call), self.nth(times));
        Some(())
    }

    fn nth(&mut self, most: u32) -> Option<NonZeroU32> {
        NonZeroU32::new(self.rng.u32(1..=most.max(1)))
    }

    fn seconds(&mut self, milliseconds: std::ops::Range<u64>) -> Option<Seconds> {
        Some(Seconds(Duration::from_millis(self.rng.u64(milliseconds))))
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
