//! `reip verify`.

use std::process::ExitCode;

use anyhow::anyhow;
use serde_json::json;

use super::flags::Common;
use super::terminal::Terminal;
use super::{Outcome, Stop, capi, print, print_json, runtime};
use crate::model::{Check, check, count};
use crate::state::Store;

/// Prove that the cluster is where the run was to take it, and that no key is lost
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  reip verify\n  reip verify --json")]
pub struct Args {
    #[command(flatten)]
    common: Common,
}

pub fn run(Args { common }: Args) -> Outcome {
    runtime::block_on(&common, async {
        let terminal = Terminal::new(&common);
        if capi::stateful::applies(&common) {
            return capi::stateful::verify(&terminal).await;
        }
        let store = Store::open(&common.state).map_err(Stop::refused)?;
        conclude(&common, &terminal.context(None)?.verify(&store).await?)
    })
}

pub fn conclude(common: &Common, checks: &[Check]) -> Outcome {
    let failed = checks.iter().filter(|check| check.outcome == check::Outcome::Failed).count();
    match common.json {
        true => print_json(&json!({ "passed": failed == 0, "checks": checks }))?,
        false => checks.iter().try_for_each(|check| print(format_args!("{check}\n")))?,
    }
    match failed {
        0 => Ok(ExitCode::SUCCESS),
        _ => Err(Stop::failed(anyhow!(
            "{} failed. `reip status` shows where the run stands",
            count(failed, "check")
        ))),
    }
}
