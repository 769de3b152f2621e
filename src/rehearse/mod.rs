//! A rehearsal: the real reip against a lab under a steady writer, judged by etcd itself.

mod advice;
mod chaos;
pub mod handover;
mod kubernetes;
mod operator;
mod process;
mod round_trip;
pub mod soak;
mod text;
pub mod twin;
mod verdict;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use operator::Operator;
pub use process::Step;
pub use round_trip::{Commands, RoundTrip};
pub use verdict::Verdict;

use crate::lab::fault::{Fault, Kind, Strike};
use crate::lab::scenario::Ending;
use crate::lab::{self, Request, Scenario};

const SEED_KEYS: u64 = 200;
/// reip's usual patience, cut as the lab cuts the waits of Talos.
const TIMEOUT: &str = "--timeout=2m";

/// What one rehearsal adds to its scenario.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Script {
    /// For reip. They win over the scenario's.
    pub flags: Vec<String>,
    pub faults: Vec<Fault>,
    /// Whether the operator rolls back at the first stop that allows it.
    pub goes_back: bool,
    /// The seed of further faults.
    pub chaos: Option<u64>,
}

/// Runs the scenario in the lab that this process is in.
pub fn run(scenario: &Scenario, script: &Script) -> Result<Verdict> {
    let (mut scenario, mut script) = (scenario.clone(), script.clone());
    script.flags = operator::overriding(&scenario.flags, &script.flags);
    if script.goes_back {
        scenario.expect.outcome = Ending::RolledBack;
    }
    if let Some(seed) = script.chaos {
        let faults = chaos::draw(seed, &scenario, &script.flags);
        faults.iter().for_each(|fault| operator::say("chaos", fault));
        script.faults.extend(faults);
    }
    let timeout = script.chaos.map(|_| chaos::TIMEOUT).or(scenario.is_twin().then_some(TIMEOUT));
    script.flags = operator::overriding(&Vec::from_iter(timeout.map(String::from)), &script.flags);
    Ok(Verdict { chaos: script.chaos, ..play(&scenario, &script)? })
}

fn play(scenario: &Scenario, script: &Script) -> Result<Verdict> {
    if scenario.keys == 0 && scenario.already_moved.is_none() {
        Request::Seed { keys: SEED_KEYS, size: lab::SEED_SIZE }.ask()?;
    }
    let before = lab::audit()?;
    for fault in &script.faults {
        Request::Fault(fault.clone()).ask()?;
    }
    let (runs, mut after) = lab::under_writer(|| Operator::new(scenario, script).work())?;
    let runs = runs?;
    // A fault may outlast reip. Whether the cluster comes back from it is then part of the verdict.
    // Pods, too, may take a moment.
    if (!after.strikes.is_empty() || scenario.kubernetes.is_some())
        && runs.last().is_some_and(|run| run.exit == Some(0))
    {
        Request::Repair.ask()?;
        after = settle(|audit| {
            Verdict::new(scenario, runs.clone(), &before, audit.clone()).is_sound()
        })?;
    }
    Ok(Verdict::new(scenario, runs, &before, after))
}

fn settle(is_well: impl Fn(&lab::Audit) -> bool) -> Result<lab::Audit> {
    const PATIENCE: std::time::Duration = std::time::Duration::from_secs(40);
    let asked = std::time::Instant::now();
    loop {
        let audit = lab::audit()?;
        if is_well(&audit) || asked.elapsed() > PATIENCE {
            return Ok(audit);
        }
        std::thread::sleep(PATIENCE / 40);
    }
}

fn dead(strikes: &[Strike]) -> Vec<String> {
    let deaths = strikes.iter().filter(|strike| strike.fault == Kind::Death);
    deaths.filter_map(|strike| strike.node.clone()).collect()
}
