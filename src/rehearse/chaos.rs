//! Faults at random, the same for the same seed. Pure.

use std::num::NonZeroU32;
use std::time::Duration;

use clap::ValueEnum;
use fastrand::Rng;

use crate::lab::fault::{Fault, Kind, Seconds};
use crate::lab::scenario::Site;
use crate::lab::{Call, Point, Scenario};

/// Long enough for any wait of a healthy move on a busy machine.
pub const TIMEOUT: &str = "--timeout=20s";

/// One kill and two other faults. No machine dies, since the move could then not be finished.
pub fn draw(seed: u64, scenario: &Scenario, flags: &[String]) -> Vec<Fault> {
    let keeps_members = |flag: &String| flag.ends_with("rolling") || flag.ends_with("together");
    let shrinks = !flags.iter().any(keeps_members);
    let mut dice = Dice { rng: Rng::with_seed(seed), scenario, shrinks };
    let mut kinds = Kind::value_variants().to_vec();
    kinds.retain(|kind| !matches!(kind, Kind::Death | Kind::Kill));
    dice.rng.shuffle(&mut kinds);
    let kinds = [Kind::Kill].into_iter().chain(kinds);
    kinds.filter_map(|kind| dice.fault(kind)).take(3).collect()
}

pub struct Dice<'a> {
    pub rng: Rng,
    pub scenario: &'a Scenario,
    /// Whether members will leave etcd.
    pub shrinks: bool,
}

impl Dice<'_> {
    pub fn fault(&mut self, kind: Kind) -> Option<Fault> {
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
            let is_reachable = network.site == Site::Old && self.scenario.already_moved.is_none();
            if is_reachable && self.rng.u8(..3) == 0 {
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
        // reip rightly never gives up on a Leave, so no operator would come to end a hang.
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
        calls.retain(|(_, times)| *times > 0);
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
    fn a_seed_gives_a_kill_and_two_faults_that_the_lab_takes() {
        for (seed, name) in (0..96).zip(["single-node", "carry", "dual-stack"].into_iter().cycle())
        {
            let scenario = Scenario::load(name).unwrap();
            let faults = draw(seed, &scenario, &[]);
            assert_eq!(faults, draw(seed, &scenario, &[]));
            assert_ne!(faults, draw(seed + 1, &scenario, &[]));
            assert_eq!((faults.len(), faults[0].kind), (3, Kind::Kill));
            faults.iter().for_each(|fault| fault.check(&scenario).unwrap());
        }
    }
}
