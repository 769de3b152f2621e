//! `reip rescue`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::flags::{Common, Limits};
use super::recovery::{self, Takeover};
use super::{Outcome, guard, load, plan, runtime};
use crate::cluster::NodeName;
use crate::job::Consent;
use crate::plan::recovery::{Rescue, rescue, restore_names};
use crate::runbook::Purpose;
use crate::survey::answering;

/// Mend a cluster whose addresses have changed already; needs no state file and no quorum
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  reip rescue -n 192.168.10.1,192.168.10.2,192.168.10.3 --dry-run"
)]
pub struct Args {
    /// Old and new addresses; needed only where the hostnames changed with them
    mapping: Option<PathBuf>,

    /// Only say what happened and what would be done
    #[arg(long)]
    dry_run: bool,

    /// Go on with the most advanced member alone, without trying to bring the old addresses back
    #[arg(long)]
    rebuild: bool,
    /// The node that has the real data, where the nodes hold that of different etcd clusters
    #[arg(long, value_name = "NODE")]
    data_from: Option<NodeName>,
    #[command(flatten)]
    common: Common,

    #[command(flatten)]
    limits: Limits,
}

pub fn run(args: Args) -> Outcome {
    runtime::block_on(args.common.verbose, look_and_repair(&args))
}

async fn look_and_repair(args: &Args) -> Outcome {
    let Args { dry_run, rebuild, common, limits, .. } = args;
    let mapping = args.mapping.as_deref().map(load::mapping).transpose()?;
    let (store, talosconfig) = (recovery::open_if_present(&common.state)?, common.talosconfig()?);
    let state = store.as_ref().map(|store| store.state().clone());
    let mut survey =
        recovery::survey(common, &talosconfig, state.as_ref(), mapping.as_ref()).await?;
    state.as_ref().map_or(Ok(()), |state| {
        guard::up_to_date(&common.state, state, survey.inventory.mark.as_ref())
    })?;
    let mut copies = recovery::copies(&survey, &common.state).await?;

    let (inventory, named) = (&mut survey.inventory, args.data_from.as_ref());
    let renamed = restore_names(inventory, &mut copies.summaries, mapping.as_ref(), named);
    let restored = |node: &NodeName| renamed.get(node).unwrap_or(node).clone();
    let listed =
        copies.summaries.values().flat_map(|copy| &copy.members).flat_map(|member| &member.peers);
    let vacated =
        listed.filter(|address| inventory.nodes.iter().all(|node| !node.holds(**address)));
    inventory.occupied = answering(vacated.copied().collect()).await;

    let inventory = &survey.inventory;
    let consent = limits
        .consent(state.as_ref().map_or(&Consent::default(), |state| &state.consent), inventory);
    let (unfinished, conflicts) =
        recovery::end_of_unfinished(store.as_ref().zip(state.as_ref()), inventory)?;
    let data_from = named.map(restored);
    let mut plan = rescue(Rescue {
        inventory,
        salvage: &copies.summaries,
        mapping: mapping.as_ref(),
        consent: &consent,
        rebuild: *rebuild,
        data_from: data_from.as_ref(),
        unfinished: unfinished.as_ref(),
    });
    if plan.purpose == Purpose::Restore {
        plan.add(conflicts);
    }
    // With quorum the data is safe elsewhere, and --rebuild is the way past a damaged member.
    plan.add(recovery::unsaved(&copies, inventory.members().is_none() && !rebuild));
    plan::show(common, &inventory.cluster, &plan)?;
    if plan.work.is_none() && plan.blockers() == 0 {
        return plan::nothing_to_do(common, "etcd is healthy, and lists every member where it is");
    }
    if *dry_run {
        return Ok(ExitCode::SUCCESS);
    }
    let work = recovery::approved(&plan)?;
    guard::confirm(common, &format!("Rescue cluster {}?", inventory.cluster.name), &survey).await?;

    let by_node = std::mem::take(&mut copies.by_node).into_iter();
    let mut data = Vec::from_iter(by_node.map(|(node, copy)| (Some(restored(&node)), copy)));
    data.sort_by_key(|(node, _)| *node == plan.data_from);
    let takeover = Takeover { work, consent, data };
    Ok(takeover.execute(store.as_ref(), inventory, &talosconfig, common, limits).await?.exit)
}
