//! A rehearsal: the real reip against a lab under a steady writer, judged by etcd itself.

mod operator;
mod process;
mod verdict;

use anyhow::Result;

use operator::Operator;
pub use verdict::Verdict;

use crate::lab::{self, Request, Scenario};

const SEED_KEYS: u64 = 200;

/// Runs the scenario in the lab that this process is in. `flags` are added to the scenario's.
pub fn run(scenario: &Scenario, flags: &[String]) -> Result<Verdict> {
    if scenario.keys == 0 {
        Request::Seed { keys: SEED_KEYS, size: lab::SEED_SIZE }.ask()?;
    }
    let before = lab::audit()?;
    let (story, after) = lab::under_writer(|| Operator::new(scenario, flags).work())?;
    Ok(Verdict::new(scenario, story?, &before, after))
}
