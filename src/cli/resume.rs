//! `reip resume`.

use anyhow::anyhow;

use super::fallback::Fallback;
use super::flags::{Common, Limits};
use super::recovery::{self, Takeover};
use super::report::Report;
use super::session::{self, Ending};
use super::{Outcome, Stop, capi, guard, plan, rollback, runtime};
use crate::cluster::{Activity, Mark};
use crate::drive::Board;
use crate::job::Consent;
use crate::plan::recovery::toward;
use crate::plan::{Finding, Options};
use crate::runbook::{Edition, Runbook};
use crate::state::{State, Store};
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

    /// Plan the rest anew from where the nodes are, because a newer copy of the state file is lost
    #[arg(long)]
    take_over: bool,
    /// This OpenStack cluster's subnet has the new DNS servers, though no event says so
    #[arg(long, value_name = "[NAMESPACE/]NAME")]
    dns_confirmed: Vec<String>,
}

pub fn run(args: Args) -> Outcome {
    args.report.on_run(&args.common.state, || runtime::block_on(args.common.verbose, resume(&args)))
}

async fn resume(args: &Args) -> Outcome {
    let Args { common, limits, fallback, dns_confirmed, take_over, .. } = args;
    if capi::stateful::applies(common) {
        return capi::stateful::resume(common, limits, dns_confirmed).await;
    }
    let (store, talosconfig) = session::open(common).await?;
    let state = store.state().clone();
    let (book, run) = (
        &state.run.plan,
        format!("the {} of cluster {}", state.run.plan.purpose, state.cluster.name),
    );
    let board = Board::new(&talosconfig.credentials, book);
    let Some((number, step)) = state.run.next_step() else {
        return plan::nothing_to_do(common, &format!("{run} is finished"));
    };
    session::check_folder(&store).map_err(Stop::refused)?;
    let (consent, mark) = tokio::join!(consent(&state, limits, &talosconfig), board.newest());
    let (consent, mark) = (consent?, mark.as_ref());
    let is_lost_copy = |mark: &Mark| {
        *take_over && mark.begun == state.begun() && mark.activity != Activity::Finished
    };
    guard::up_to_date(&common.state, &state, mark.filter(|mark| !is_lost_copy(mark)))?;

    // Where no member leaves, any can be the one whose list counts, once there is a snapshot.
    let is_replaceable = state.baselines().next().is_some() && !book.depends_on_survivor();
    let ending = if *take_over || (consent.fenced.contains(&book.survivor) && !is_replaceable) {
        anew(&store, consent, &talosconfig, args).await?
    } else {
        common.confirm(&format!("Resume {run} at step {number}, \"{step}\"?"))?;
        if mark.is_none() && state.earlier_runs.is_empty() {
            not_moved_by_others(&state, number, &talosconfig, common).await?;
        }
        let claim = guard::claim(common, &talosconfig, (&state, book), mark).await?;
        let adopt = |state: &mut State<Runbook>| {
            state.run.plan.pass_over(&consent.fenced);
            (state.consent, state.turn) = (consent, Some(claim.turn()));
        };
        store.update(adopt).map_err(Stop::refused)?;
        session::execute(&store, claim, &talosconfig, common, limits).await?
    };
    fallback.after(ending, &store, &talosconfig, common, limits).await
}

/// Plans the rest from what the nodes show, for a run whose own steps no longer fit.
async fn anew(
    store: &Store<Runbook>,
    consent: Consent,
    talosconfig: &Talosconfig,
    args: &Args,
) -> Result<Ending, Stop> {
    let (state, common) = (store.state().clone(), &args.common);
    let survey = recovery::survey(common, talosconfig, Some(&state), None).await?;
    let inventory = &survey.inventory;
    let (end, conflicts) =
        recovery::destination(store, (&state, &state.run.plan), Edition::Final, inventory)?;
    let options = Options {
        carry: rollback::awaits_carry(&state.run),
        spare: end.spare(),
        ..Options::default()
    };
    let mut plan = toward(inventory, &end, &consent, options);
    plan.add(conflicts);
    plan::show(common, &state.cluster, &plan)?;
    let work = recovery::approved(&plan)?;
    guard::confirm(common, &format!("Finish the {} this way?", plan.purpose), &survey).await?;
    let takeover = Takeover { work, consent, data: Vec::new() };
    takeover.execute(Some(store), inventory, talosconfig, common, &args.limits).await
}

/// Without a mark, as after a run of an earlier release, the configs must show it.
async fn not_moved_by_others(
    state: &State<Runbook>,
    next: usize,
    talosconfig: &Talosconfig,
    common: &Common,
) -> Result<(), Stop> {
    let view = Fleet::new(&talosconfig.credentials, &state.run.plan).look_at_all().await;
    match state.run.plan.moved_ahead(next, &view)[..] {
        [] => Ok(()),
        ref nodes => Err(Stop::refused(anyhow!(
            "{} is out of date, so nothing was changed. It is at step {next}, and the move has already reached {}. Go \
             on with the newer copy. If that is lost, run `reip resume --take-over`, which plans the rest anew",
            common.state.display(),
            list(nodes)
        ))),
    }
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
