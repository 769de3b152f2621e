//! `reip status`.

use std::process::ExitCode;

use serde_json::json;

use super::flags::Common;
use super::report::Report;
use super::{Outcome, Stop, capi, print, print_json, runtime, session};
use crate::drive::Board;
use crate::report::{Reporter, StatusReport};
use crate::runbook::Runbook;
use crate::state::{self, StoreError};
use crate::survey::{Fleet, survey};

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
    let (state, folder) = match state::peek::<Runbook>(&common.state) {
        Err(absent @ StoreError::Absent(_)) => {
            return by_the_mark(common).await.unwrap_or(Err(Stop::refused(absent)));
        }
        read => read.map_err(Stop::refused)?,
    };
    let talosconfig = common.talosconfig()?;
    let (credentials, book) = (&talosconfig.credentials, &state.run.plan);
    let (fleet, board) = (Fleet::new(credentials, book), Board::new(credentials, book));
    let (bound, view, mark) = tokio::join!(
        session::bind(common, &talosconfig, &state),
        fleet.look_at_all(),
        board.newest()
    );
    bound?;
    // A run that is under way here writes the file first and the mark after it.
    let now = state::peek::<Runbook>(&common.state).map_or(state.clone(), |(now, _)| now);
    let mut report = StatusReport::new(&state, &folder, &view);
    report.overtaken_by = mark.filter(|mark| now.is_behind(mark));
    Reporter::new(false).emit(&json!({ "event": "status", "status": report }));
    match (common.json, state.run.is_finished() || report.overtaken_by.is_some()) {
        (true, _) => print_json(&report)?,
        (false, true) => print(&report)?,
        (false, false) => print(format_args!(
            "{report}Next: `reip resume`, unless a reip is still running; or `reip rollback`.\n"
        ))?,
    }
    Ok(ExitCode::SUCCESS)
}

/// `None` unless the cluster answers and knows of a run.
async fn by_the_mark(common: &Common) -> Option<Outcome> {
    let talosconfig = common.talosconfig().ok()?;
    let inventory =
        survey(&talosconfig.credentials, &common.seeds(&talosconfig), None).await.ok()?.inventory;
    let (cluster, mark) = (inventory.cluster, inventory.mark?);
    let printed = match common.json {
        true => print_json(&json!({ "cluster": cluster, "mark": mark })),
        false => print(format_args!(
            "There is no state file at {}. Cluster {} says that {mark}.\nNext: run `reip status` there.\n",
            common.state.display(),
            cluster.name
        )),
    };
    Some(printed.map(|()| ExitCode::SUCCESS))
}
