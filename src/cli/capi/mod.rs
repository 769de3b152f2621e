//! `reip capi`, and the other commands when the state file is one of its own.

mod choice;
mod session;
pub mod stateful;

use std::path::PathBuf;
use std::process::ExitCode;

use super::flags::{Common, Limits};
use super::terminal::Terminal;
use super::{Outcome, Stop, load, runtime};
use crate::capi::Runbook;
use crate::capi::plan::{Plan, Request, plan};
use crate::engine::Job;
use crate::model::{Consent, Digest, refuse};
use crate::output::capi::PlanReport;
use crate::state::{self, MappingRecord, State, Store, StoreError};
use crate::talos_move::commands::Console;
use choice::Choice;
use session::Session;

/// Move machines that Cluster API owns to other addresses or DNS servers, by replacing them
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  reip capi plan ranges.yaml\n  \
    reip capi apply ranges.yaml --only machinedeployment/edge\n  reip capi apply dns.yaml --selector site=north")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Show what would be done and what stands in its way; changes nothing
    #[command(mut_args = hide_talos)]
    Plan(Input),
    /// Show the plan, ask, and run it
    #[command(mut_args = hide_talos)]
    Apply {
        #[command(flatten)]
        input: Input,
        #[command(flatten)]
        limits: Limits,
    },
}

#[derive(Debug, clap::Args)]
struct Input {
    /// The file of old and new ranges, or of DNS servers
    mapping: PathBuf,

    #[command(flatten)]
    choice: Choice,

    /// The control plane endpoint is a load balancer, which will reach the new subnet
    #[arg(long)]
    external_endpoint: bool,

    #[command(flatten)]
    common: Common,
}

fn hide_talos(arg: clap::Arg) -> clap::Arg {
    let talos_only = ["talosconfig", "endpoints", "nodes", "allow_wipe", "fenced"];
    let is_talos_only = talos_only.contains(&arg.get_id().as_str());
    arg.hide(is_talos_only)
}

const AS_MAPPED: &str = "the mapping changes no pool and no DNS server";

pub fn run(Args { command }: Args) -> Outcome {
    match command {
        Command::Plan(input) => runtime::block_on(&input.common, show(&input)),
        Command::Apply { input, limits } => {
            let terminal = Terminal::new(&input.common);
            terminal.run(apply(&input, &limits, &terminal))
        }
    }
}

async fn show(input: &Input) -> Outcome {
    let terminal = Terminal::new(&input.common);
    let (session, plan, _) = prepare(input, &terminal).await?;
    terminal.print(&PlanReport::new(&session.cluster, &plan))?;
    Stop::if_blocked(plan.blockers())?;
    match plan.runbook.steps().next() {
        Some(_) => Ok(ExitCode::SUCCESS),
        None => terminal.nothing_to_do(AS_MAPPED),
    }
}

async fn apply(input: &Input, limits: &Limits, terminal: &Terminal<'_>) -> Outcome {
    let (session, plan, record) = prepare(input, terminal).await?;
    session.present(&plan)?;
    if plan.runbook.steps().next().is_none() {
        return terminal.nothing_to_do(AS_MAPPED);
    }
    terminal.confirm("Make these changes, and replace these machines?")?;
    let state = State::new(session.cluster.clone(), record, Consent::default(), plan.runbook);
    let store = Store::create(input.common.state_file(), state, []).map_err(Stop::refused)?;
    session.execute(&store, limits, Default::default()).await
}

async fn prepare<'a>(
    input: &Input,
    terminal: &'a Terminal<'a>,
) -> Result<(Session<'a>, Plan, MappingRecord), Stop> {
    let mapping = load::mapping(&input.mapping)?;
    let path = input.common.state_file();
    match state::peek::<Runbook>(path) {
        Ok((state, _)) if !state.run.is_finished() => {
            refuse!(
                "{} holds an unfinished {}. See `reip status`, then run `reip resume` or `reip rollback`",
                path.display(),
                state.run.plan.purpose,
            );
        }
        Ok(_) | Err(StoreError::Absent(_)) => {}
        Err(error) => return Err(Stop::refused(error)),
    }
    let session = Session::open(terminal).await?;
    let management = &session.management;
    let inventory = management.inventory().await.map_err(Stop::refused)?;
    let clusters = input.choice.clusters(management, &inventory).await.map_err(Stop::refused)?;
    let only = input.choice.owners(&inventory, clusters.as_ref()).map_err(Stop::refused)?;
    let mut plan = plan(Request {
        inventory: &inventory,
        mapping: &mapping,
        clusters: clusters.as_ref(),
        only: &only,
        external_endpoint: input.external_endpoint,
    });
    // A server's objections to a plan that is known to be wrong would only distract.
    if plan.blockers() == 0 {
        let denials = management.dry_run(&plan.runbook, &inventory).await;
        plan.findings.extend(denials.map_err(Stop::refused)?);
    }
    let record = MappingRecord {
        sha256: Digest::of(mapping.canonical()),
        pairs: mapping.pairs().iter().map(ToString::to_string).collect(),
    };
    Ok((session, plan, record))
}
