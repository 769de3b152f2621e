//! Telling the operator which writes a run must or may lose, so that the yes is for those alone.

use anyhow::anyhow;

use super::{Context, Input};
use crate::engine::Job;
use crate::guard::Keeper;
use crate::mapping::Mapping;
use crate::model::{Consent, Loss, NodeName, Stop, View, advice, list};
use crate::state::snapshot::Snapshot;
use crate::state::{self, State, Store};
use crate::talos_move::inspect::{Copies, Inspection, lacks};
use crate::talos_move::inventory::Inventory;
use crate::talos_move::plan::{Finding, Plan};
use crate::talos_move::runbook::{Purpose, Runbook, Step};

/// The guard's own account of what goes if the cluster goes on with `keeper`.
fn without(
    inventory: &Inventory,
    copies: &Copies,
    keeper: Keeper,
    snapshot: Option<&Snapshot>,
) -> Vec<Loss> {
    let nodes = inventory.control_planes().map(|node| (&node.name, &node.live));
    copies.evidence(keeper, snapshot, nodes).losses()
}

/// Puts into the plan what it would lose. Only a restore and `--data-from` give up data that a node has.
pub fn add(plan: &mut Plan<'_>, input: &Input) {
    let Input { copies, recovery: Some(recovery), source, .. } = input else { return };
    let (inventory, keeper) = (&input.inspection.inventory, plan.data_from.clone());
    let (has_quorum, is_named) =
        (inventory.members().is_some(), recovery.order.data_from().is_some());
    let has_chosen = is_named || source.is_some();
    for (node, error) in copies.failures() {
        let is_vital = match &keeper {
            _ if source.is_some() => !error.is_damage(),
            _ if plan.purpose != Purpose::Rescue => false,
            keeper => keeper.as_ref().is_none_or(|own| own == node) || !(has_quorum || has_chosen),
        };
        plan.findings.retain(|finding| !is_vital || *finding != Finding::NoData);
        plan.add([Finding::Unsaved { node: node.clone(), error: error.to_string(), is_vital }]);
    }
    let has = |is_it: fn(&Step) -> bool| plan.work.iter().any(|own| own.runbook.steps().any(is_it));
    let (rebuilds, forces) =
        (has(|it| matches!(it, Step::Recover { .. })), has(|it| matches!(it, Step::Force { .. })));
    let losses = match (source, keeper.as_ref().and_then(|node| Some((node, copies.of(node)?)))) {
        (Some(source), _) => {
            plan.add(source.findings.clone());
            without(inventory, copies, Keeper::Snapshot, Some(&source.copy.snapshot))
        }
        (None, Some((node, kept))) => {
            let newer = input.baselines.iter().filter(|(_, snapshot)| lacks(kept, snapshot));
            let file = newer.map(|(path, _)| path.display().to_string());
            plan.add(file.map(|file| Finding::SnapshotHasMore {
                file,
                node: node.clone(),
                is_chosen: has_chosen,
            }));
            match rebuilds {
                true => without(inventory, copies, Keeper::Snapshot, Some(kept)),
                false if has_quorum || forces => {
                    without(inventory, copies, Keeper::Node(node.clone()), None)
                }
                false => Vec::new(),
            }
        }
        (None, None) => {
            plan.add((rebuilds && plan.blockers() == 0).then_some(Finding::NoData));
            Vec::new()
        }
    };
    let is_damaged =
        |node: &NodeName| copies.failures().any(|(own, error)| own == node && error.is_damage());
    let unfenced = Vec::from_iter(plan.unfenced().cloned());
    plan.add(losses.into_iter().filter_map(|loss| {
        let is_chosen = match &loss {
            Loss::Unseen { node, .. } if unfenced.contains(node) => return None,
            Loss::Unseen { node, .. } if !recovery.consent.fenced.contains(node) => {
                return Some(Finding::Unfenced {
                    node: node.clone(),
                    error: "no answer at its addresses".into(),
                });
            }
            Loss::Writes { revision, .. } => has_chosen || *revision <= 1,
            Loss::Unread { node, .. } => source.is_some() || (is_named && is_damaged(node)),
            Loss::Logged { .. } | Loss::Unseen { .. } => true,
        };
        Some(Finding::Drops { loss, is_chosen })
    }));
}

/// A rescue or a restore gives up on a cluster that is down. If that is up again, it must not go on.
pub fn still_as_planned(state: &State<Runbook>, view: &View) -> Result<(), Stop> {
    let (book, mut open) = (&state.run.plan, state.run.open_steps());
    let rebuilds = open.any(|step| matches!(step, Step::Force { .. } | Step::Recover { .. }));
    let was_shown = |node| state.consent.losses.iter().any(|it| it.serves() && it.node() == node);
    let serving = Vec::from_iter(view.iter().filter_map(|(node, seen)| {
        let members = seen.live()?.etcd.members.as_ref()?;
        let is_rebuilt = *node == book.survivor && members.len() == 1;
        (rebuilds && !is_rebuilt && !was_shown(node)).then_some(node)
    }));
    if serving.is_empty() {
        return Ok(());
    }
    let cause = anyhow!(
        "etcd has quorum again on {}, and the {} would lose what it has taken since. Nothing was changed",
        list(serving),
        book.purpose
    );
    Err(plan_again(Stop::refused(cause), book.purpose))
}

pub fn plan_again(stop: Stop, purpose: Purpose) -> Stop {
    stop.advising(match purpose {
        Purpose::Restore => advice!(
            "Run `reip rescue`, which keeps the newest data. To go back to the snapshot all the same, run \
             `reip restore`."
        ),
        Purpose::Move | Purpose::Rollback | Purpose::Rescue => {
            advice!(
                "Run `reip rescue`, which plans for the cluster as it is now."
            )
        }
    })
}

impl Context<'_> {
    pub(super) async fn copies(&self, inspection: &Inspection) -> Result<Copies, Stop> {
        let holders = inspection.inventory.control_planes().filter(|node| node.live.etcd.has_data);
        self.console
            .say(&format!("Copying etcd's data from {}", list(holders.map(|node| &node.name))));
        let folder = state::scratch(self.state_file).map_err(Stop::refused)?;
        Ok(Copies::take(inspection.holders(), folder).await)
    }

    /// For a move that has stopped before a loss. It may give up the end of a log, data that is only too
    /// old to compare, and a second cluster that never had the real data. Choosing between two real
    /// histories is a rescue's job.
    pub(super) async fn offer_losses(
        &self,
        store: &Store<Runbook>,
        consent: Consent,
    ) -> Result<Consent, Stop> {
        let state = store.state().clone();
        let inspection = self.observe(Some(&state), &Mapping::default()).await?;
        let (copies, survivor) = (self.copies(&inspection).await?, &state.run.plan.survivor);
        let mut losses =
            without(&inspection.inventory, &copies, Keeper::Node(survivor.clone()), None);
        losses.retain(|loss| match loss {
            Loss::Unseen { node, .. } => consent.fenced.contains(node),
            Loss::Writes { .. } | Loss::Logged { .. } | Loss::Unread { .. } => true,
        });
        if let Some((node, error)) = copies.failures().find(|(_, error)| !error.is_damage()) {
            let cause = anyhow!("the etcd data of {node} could not be read: {error}");
            return Err(Stop::refused(cause).advising(advice!("Fix this, then run `reip resume`.")));
        }
        let before = store.baselines().next_back().map(|(_, snapshot)| snapshot);
        let (kept, before) = (copies.of(survivor), before.as_ref());
        let is_outside = |node: &NodeName| {
            let (own, kept, before) = (copies.of(node)?, kept?, before?);
            Some(!lacks(kept, own) || !(lacks(kept, before) || own.agrees_with(before).ok()?))
        };
        let is_small = |loss: &Loss| match loss {
            Loss::Writes { revision: ..=1, .. } | Loss::Logged { .. } | Loss::Unseen { .. } => true,
            Loss::Writes { node, .. } => is_outside(node) == Some(true),
            Loss::Unread { .. } => false,
        };
        if let Some(loss) = losses.iter().find(|loss| !is_small(loss)) {
            let cause =
                anyhow!("if the {} goes on, {loss}. Nothing was changed", state.run.plan.purpose);
            return Err(plan_again(Stop::refused(cause), state.run.plan.purpose));
        }
        losses.iter().for_each(|loss| self.console.say(&format!("If you go on, {loss}.")));
        Ok(Consent { losses, is_fresh: true, ..consent })
    }
}
