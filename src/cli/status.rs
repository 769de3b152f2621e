//! `reip status`.

use std::process::ExitCode;

use serde_json::json;

use super::flags::Common;
use super::report::Report;
use super::{Outcome, Stop, capi, print, print_json, runtime, session};
use crate::report::{Reporter, StatusReport};
use crate::runbook::Runbook;
use crate::state;
use crate::survey::Fleet;

/// Show where the run and the cluster stand; works while another reip is running
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  reip status\n  reip status --report move.md")]
pub struct Args {
    #[command(flatten)]
    common: Common,

    #[command(flatten)]
    report: Report,
}

pub fn run(Args { common, report }: Args) -> Outcome {
    report.on_run(&common.state, || runtime::block_on(common.verbose, status(&common)))
}

async fn status(common: &Common) -> Outcome {
    if capi::stateful::applies(common) {
        return capi::stateful::status(common).await;
    }
    let (state, folder) = state::peek::<Runbook>(&common.state).map_err(Stop::refused)?;
    let talosconfig = common.talosconfig()?;
    let fleet = Fleet::new(&talosconfig.credentials, &state.run.plan);
    let (bound, view) =
        tokio::join!(session::bind(common, &talosconfig, &state), fleet.look_at_all());
    bound?;
    let report = StatusReport::new(&state, &folder, &view);
    Reporter::new(false).emit(&json!({ "event": "status", "status": report }));
    match (common.json, state.run.is_finished()) {
        (true, _) => print_json(&report)?,
        (false, true) => print(&report)?,
        (false, false) => print(format_args!(
            "{report}Next: `reip resume`, unless a reip is still running; or `reip rollback`.\n"
        ))?,
    }
    Ok(ExitCode::SUCCESS)
}
