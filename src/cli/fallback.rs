//! What a move does when it cannot go on.

use std::io::Write;

use super::flags::{Common, Limits};
use super::{Outcome, Status, restore, session};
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
    pub async fn execute(
        &self,
        store: &Store<Runbook>,
        talosconfig: &Talosconfig,
        common: &Common,
        limits: &Limits,
    ) -> Outcome {
        let exit = session::execute(store, talosconfig, common, limits).await?;
        // An interrupt is not recorded as a handover, and must not lead here.
        let gave_up = exit == Status::Failed.into() && store.state().run.handed_over().is_some();
        if self.fallback.is_none() || !gave_up {
            return Ok(exit);
        }
        let _ = writeln!(std::io::stderr(), "\nFalling back on a restore.");
        match restore::prepare(
            Some(store),
            restore::Occasion::Fallback,
            talosconfig,
            common,
            limits,
        )
        .await
        {
            Ok(_) => session::execute(store, talosconfig, common, limits).await,
            // The move has changed things, so this is no longer a plain refusal.
            Err(mut stop) if stop.status == Status::Refused => {
                stop.status = Status::Failed;
                Err(stop)
            }
            Err(stop) => Err(stop),
        }
    }
}
