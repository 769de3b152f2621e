//! Whole commands, in random sequences, against the model's world under a paused clock.
//! See docs/contributing/simulation.md.

mod advice;
mod consent;
mod data;
mod faults;
mod files;
mod history;
mod ledger;
mod network;
mod operator;
mod process;
mod resources;
mod seeds;
mod site;
mod stories;
mod talos;

use std::sync::LazyLock;

/// Adds reip's own progress to a story.
fn is_verbose() -> bool {
    static IS_VERBOSE: LazyLock<bool> =
        LazyLock::new(|| std::env::var_os("REIP_SIM_VERBOSE").is_some());
    *IS_VERBOSE
}

/// The clock moves only when everything waits, and reip's own random numbers follow the seed.
fn simulate<T: Send>(seed: u64, story: impl AsyncFnOnce() -> T + Send) -> T {
    let run = || {
        fastrand::seed(seed);
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_time().start_paused(true).build().unwrap().block_on(story())
    };
    // The planner would otherwise share one pool with every other history, and wait for those.
    let alone = rayon::ThreadPoolBuilder::new().num_threads(1).stack_size(32 << 20);
    alone.build().unwrap().install(run)
}
