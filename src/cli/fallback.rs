//! What a move does when it cannot go on.

use super::flags::{Common, Limits};
use super::restore::{self, Occasion};
use super::session::Ending;
use super::{Outcome, Status};
use crate::report::screen;
use crate::runbook::Runbook;
use crate::state::Store;
use crate::talos::Talosconfig;

#[derive(Debug, clap::Args)]
pub struct Fallback {
    /// If the move fails with etcd down, restore its newest snapshot, unless a node needs fencing
    #[arg(long, value_enum, value_name = "WAY")]
    fallback: Option<Way>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Way {
    Restore,
}

impl Fallback {
    pub async fn after(
        &self,
        ending: Ending,
        store: &Store<Runbook>,
        talosconfig: &Talosconfig,
        common: &Common,
        limits: &Limits,
    ) -> Outcome {
        if self.fallback.is_none() || !ending.has_given_up {
            return Ok(ending.exit);
        }
        screen::say("\nFalling back on a restore.");
        let restored =
            restore::run_for(Occasion::Fallback, Some(store), talosconfig, common, limits);
        restored.await.map_err(|mut stop| {
            // The move has changed things, so this is no longer a plain refusal.
            if stop.status == Status::Refused {
                stop.status = Status::Failed;
            }
            stop
        })
    }
}
