//! Repairing a cluster whose network has changed already.

use std::process::ExitCode;

use super::Context;
use super::recovery::{self, Takeover};
use crate::mapping::Mapping;
use crate::model::{NodeName, Outcome};
use crate::state::Store;
use crate::talos_move::inspect::answering;
use crate::talos_move::plan::recovery::{Rescue, rescue, restore_names};
use crate::talos_move::runbook::{Purpose, Runbook};

#[derive(Clone, Copy, Debug)]
pub struct RescueOptions<'a> {
    pub mapping: Option<&'a Mapping>,
    pub data_from: Option<&'a NodeName>,
    pub rebuild: bool,
    pub dry_run: bool,
}

impl Context<'_> {
    pub async fn rescue(
        &self,
        store: Option<&Store<Runbook>>,
        options: RescueOptions<'_>,
    ) -> Outcome {
        let RescueOptions { mapping, data_from, rebuild, dry_run } = options;
        let state = store.map(|store| store.state().clone());
        let mut inspection = self.inspect_for_recovery(state.as_ref(), mapping).await?;
        state
            .as_ref()
            .map_or(Ok(()), |state| self.up_to_date(state, inspection.inventory.mark.as_ref()))?;
        let mut copies = self.copies(&inspection).await?;

        let (inventory, named) = (&mut inspection.inventory, data_from);
        let renamed = restore_names(inventory, &mut copies.summaries, mapping, named);
        let restored = |node: &NodeName| renamed.get(node).unwrap_or(node).clone();
        let listed = copies
            .summaries
            .values()
            .flat_map(|copy| &copy.members)
            .flat_map(|member| &member.peers);
        let vacated =
            listed.filter(|address| inventory.nodes.iter().all(|node| !node.holds(**address)));
        inventory.occupied = answering(vacated.copied().collect()).await;

        let inventory = &inspection.inventory;
        let consent = self.consent_after(state.as_ref(), inventory);
        let (unfinished, conflicts) =
            recovery::end_of_unfinished(store.zip(state.as_ref()), inventory)?;
        let data_from = named.map(restored);
        let mut plan = rescue(Rescue {
            inventory,
            copies: &copies.summaries,
            mapping,
            consent: &consent,
            rebuild,
            data_from: data_from.as_ref(),
            unfinished: unfinished.as_ref(),
        });
        if plan.purpose == Purpose::Restore {
            plan.add(conflicts);
        }
        // With quorum the data is safe elsewhere, and --rebuild is the way past a damaged member.
        plan.add(recovery::unsaved(&copies, inventory.members().is_none() && !rebuild));
        self.console.show(&inventory.cluster, &plan)?;
        if plan.work.is_none() && plan.blockers() == 0 {
            return self
                .console
                .nothing_to_do("etcd is healthy, and lists every member where it is");
        }
        if dry_run {
            return Ok(ExitCode::SUCCESS);
        }
        let work = recovery::approved(&plan)?;
        self.confirm(&format!("Rescue cluster {}?", inventory.cluster.name), &inspection).await?;

        let by_node = std::mem::take(&mut copies.by_node).into_iter();
        let mut data = Vec::from_iter(by_node.map(|(node, copy)| (Some(restored(&node)), copy)));
        data.sort_by_key(|(node, _)| *node == plan.data_from);
        let takeover = Takeover { work, consent, data };
        Ok(self.take_over(takeover, store, inventory).await?.exit)
    }
}
