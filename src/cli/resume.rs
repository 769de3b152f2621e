//! `reip resume`.

use anyhow::anyhow;

use super::fallback::Fallback;
use super::flags::{Common, Limits};
use super::report::Report;
use super::{Outcome, Stop, capi, plan, runtime, session};
use crate::job::Consent;
use crate::plan::Finding;
use crate::runbook::Runbook;
use crate::state::State;
use crate::survey::Fleet;
use crate::talos::Talosconfig;
use crate::text::list;

/// Go on with the run in the state file, from wherever it stopped
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  \
    reip resume\n  \
    reip resume --report move.html\n  \
    reip resume --fenced cp3    # cp3 is switched off for good")]
pub struct Args {
    #[command(flatten)]
    common: Common,

    #[command(flatten)]
    limits: Limits,

    #[command(flatten)]
    fallback: Fallback,

    #[command(flatten)]
    report: Report,

    /// This OpenStack cluster's subnet has the new DNS servers, though no event says so
    #[arg(long, value_name = "[NAMESPACE/]NAME")]
    dns_confirmed: Vec<String>,
}

pub fn run(args: Args) -> Outcome {
    args.report.on_run(&args.common.state, || runtime::block_on(args.common.verbose, resume(&args)))
}

async fn resume(Args { common, limits, fallback, dns_confirmed, .. }: &Args) -> Outcome {
    if capi::stateful::applies(common) {
        return capi::stateful::resume(common, limits, dns_confirmed).await;
    }
    let (store, talosconfig) = session::open(common).await?;
    let state = store.state().clone();
    let run = format!("the {} of cluster {}", state.run.plan.purpose, state.cluster.name);
    let Some((number, step)) = state.run.next_step() else {
        return plan::nothing_to_do(common, &format!("{run} is finished"));
    };
    session::check_folder(&store).map_err(Stop::refused)?;
    let consent = consent(&state, limits, &talosconfig).await?;
    common.confirm(&format!("Resume {run} at step {number}, \"{step}\"?"))?;
    let adopt = |state: &mut State<Runbook>| {
        if session::survivor_is_replaceable(state) {
            state.run.plan.pass_over(&consent.fenced);
        }
        state.consent = consent;
    };
    store.update(adopt).map_err(Stop::refused)?;
    fallback.execute(&store, &talosconfig, common, limits).await
}

/// A fenced node has been passed over, so it cannot simply come back in.
async fn consent(
    state: &State<Runbook>,
    limits: &Limits,
    talosconfig: &Talosconfig,
) -> Result<Consent, Stop> {
    let book = &state.run.plan;
    if let Some(node) = limits.fenced.iter().find(|node| !book.machines.contains_key(node)) {
        return Err(Stop::refused(anyhow!(
            "--fenced {node}: the nodes are {}",
            list(book.machines.keys())
        )));
    }
    let (fleet, consent) =
        (Fleet::new(&talosconfig.credentials, book), limits.added_to(state.consent.clone()));
    for node in consent.fenced.clone() {
        if fleet.look(&node).await.live().is_some() {
            return Err(Stop::refused(anyhow!(
                "{}. Switch it off first",
                Finding::FencedButUp { node }
            )));
        }
    }
    Ok(consent)
}
