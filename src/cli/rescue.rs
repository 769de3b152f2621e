//! `reip rescue`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::flags::{Common, Limits};
use super::recovery::{self, Copies};
use super::{Outcome, Stop, load, plan, runtime, session};
use crate::job::Consent;
use crate::plan::recovery::{Rescue, rescue, restore_names};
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

    /// Restore from the most advanced member, without trying to bring the old addresses back
    #[arg(long)]
    rebuild: bool,

    #[command(flatten)]
    common: Common,

    #[command(flatten)]
    limits: Limits,
}

pub fn run(Args { mapping, dry_run, rebuild, common, limits }: Args) -> Outcome {
    runtime::block_on(common.verbose, async {
        let mapping = mapping.as_deref().map(load::mapping).transpose()?;
        let (store, talosconfig) =
            (recovery::open_if_present(&common.state)?, common.talosconfig()?);
        let state = store.as_ref().map(|store| store.state().clone());
        let survey =
            recovery::survey(&common, &talosconfig, state.as_ref(), mapping.as_ref()).await?;
        let copies = Copies::take(&survey, &common.state).await?;

        let mut inventory = survey.inventory;
        let mut salvage =
            copies.by_node.iter().map(|(node, copy)| (node.clone(), copy.summary())).collect();
        let renamed = restore_names(&mut inventory, &mut salvage, mapping.as_ref());
        let listed = copies
            .by_node
            .values()
            .flat_map(|copy| copy.summary().members)
            .flat_map(|member| member.peers);
        let vacated =
            listed.filter(|address| inventory.nodes.iter().all(|node| !node.holds(*address)));
        inventory.occupied = answering(vacated.collect()).await;
        let consent = limits.consent(
            state.as_ref().map_or(&Consent::default(), |state| &state.consent),
            &inventory,
        );

        let mut plan = rescue(Rescue {
            inventory: &inventory,
            salvage: &salvage,
            mapping: mapping.as_ref(),
            consent: &consent,
            rebuild,
        });
        // With quorum the data is safe elsewhere, and --rebuild is the way past a damaged member.
        plan.add(copies.unsaved(inventory.members().is_none() && !rebuild));
        plan::show(&common, &inventory.cluster, &plan)?;
        if plan.work.is_none() && plan.blockers() == 0 {
            return plan::nothing_to_do(
                &common,
                "etcd is healthy, and lists every member where it is",
            );
        }
        if dry_run {
            return Ok(ExitCode::SUCCESS);
        }
        let work = recovery::approved(&plan)?;
        common.confirm(&format!("Rescue cluster {}?", inventory.cluster.name))?;

        let store = store
            .map_or_else(|| recovery::begin(&common.state, &inventory.cluster, &work), Ok)
            .map_err(Stop::refused)?;
        let mut data: Vec<_> = copies
            .by_node
            .into_iter()
            .map(|(node, copy)| (Some(renamed.get(&node).cloned().unwrap_or(node)), copy))
            .collect();
        data.sort_by_key(|(node, _)| node.as_ref() == Some(&work.runbook.survivor));
        recovery::take_over(&store, &work, consent, data).map_err(Stop::refused)?;
        session::execute(&store, &talosconfig, &common, &limits).await
    })
}
