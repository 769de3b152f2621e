//! `reip status`.

use std::process::ExitCode;

use super::flags::Common;
use super::{Outcome, Stop, capi, print, print_json, runtime, session};
use crate::report::StatusReport;
use crate::runbook::Runbook;
use crate::state;
use crate::survey::Fleet;

/// Show where the run and the cluster stand; works while another reip is running
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    common: Common,
}

pub fn run(Args { common }: Args) -> Outcome {
    runtime::block_on(common.verbose, async {
        if capi::stateful::applies(&common) {
            return capi::stateful::status(&common).await;
        }
        let (state, folder) = state::peek::<Runbook>(&common.state).map_err(Stop::refused)?;
        let talosconfig = common.talosconfig()?;
        let fleet = Fleet::new(&talosconfig.credentials, &state.run.plan);
        let (bound, view) =
            tokio::join!(session::bind(&common, &talosconfig, &state), fleet.look_at_all());
        bound?;
        let report = StatusReport::new(&state, &folder, &view);
        match (common.json, state.run.is_finished()) {
            (true, _) => print_json(&report)?,
            (false, true) => print(&report)?,
            (false, false) => print(format_args!(
                "{report}Next: `reip resume`, unless a reip is still running; or `reip rollback`.\n"
            ))?,
        }
        Ok(ExitCode::SUCCESS)
    })
}
