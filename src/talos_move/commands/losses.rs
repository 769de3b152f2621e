//! Telling the operator which writes a run must or may lose, so that the yes is for those alone.

use anyhow::anyhow;

use super::Context;
use crate::engine::Job;
use crate::guard::Keeper;
use crate::model::{Consent, Loss, NodeName, RESCUE, RESTORE, RESUME, Stop, View, advice, list};
use crate::state::snapshot::Snapshot;
use crate::state::{self, State, Store};
use crate::talos_move::inspect::{Copies, Inspection, lacks};
use crate::talos_move::inventory::Inventory;
use crate::talos_move::plan::{Finding, Plan};
use crate::talos_move::runbook::{Purpose, Runbook, Step};

/// The guard's own account of what goes if the cluster goes on with `keeper`.
pub fn without(
    inventory: &Inventory,
    copies: &Copies,
    keeper: Keeper,
    snapshot: Option<&Snapshot>,
) -> Vec<Loss> {
    let nodes = inventory.control_planes().map(|node| (&node.name, &node.live));
    copies.evidence(keeper, snapshot, nodes).losses()
}

/// Puts the losses into the plan. One that the operator has not chosen blocks it.
pub fn show(
    plan: &mut Plan<'_>,
    losses: &[Loss],
    consent: &Consent,
    is_chosen: impl Fn(&Loss) -> bool,
) {
    let finding = |loss: &Loss| match loss {
        Loss::Unseen { node, .. } if !consent.fenced.contains(node) => {
            Finding::Unfenced { node: node.clone(), error: "no answer at its addresses".into() }
        }
        _ => Finding::Drops { is_chosen: is_chosen(loss), loss: loss.clone() },
    };
    let named = Vec::from_iter(plan.unfenced().cloned());
    let is_new = |loss: &&Loss| !matches!(loss, Loss::Unseen { node, .. } if named.contains(node));
    plan.add(losses.iter().filter(is_new).map(finding));
}

/// What a rescue would lose, which it adds to the plan. Only `--data-from` gives up data that a node has.
pub fn of_a_rescue(
    plan: &mut Plan<'_>,
    (inventory, copies): (&Inventory, &Copies),
    store: Option<&Store<Runbook>>,
    consent: &Consent,
    has_chosen: bool,
) -> Vec<Loss> {
    let has_quorum = inventory.members().is_some();
    let keeper = plan.data_from.clone();
    let is_vital = |node: &NodeName| {
        keeper.as_ref().is_none_or(|own| own == node) || !(has_quorum || has_chosen)
    };
    for (node, error) in copies.failures() {
        plan.findings.retain(|finding| *finding != Finding::NoData);
        let (is_vital, node) = (is_vital(node), node.clone());
        plan.add([Finding::Unsaved { node, error: error.to_string(), is_vital }]);
    }
    let Some((keeper, kept)) = keeper.and_then(|node| Some((node.clone(), copies.of(&node)?)))
    else {
        return Vec::new();
    };
    for (path, snapshot) in store.into_iter().flat_map(Store::baselines) {
        if lacks(kept, &snapshot) {
            let (file, node) = (path.display().to_string(), keeper.clone());
            plan.add([Finding::SnapshotHasMore { file, node, is_chosen: has_chosen }]);
        }
    }
    let has = |is_it: fn(&Step) -> bool| plan.work.iter().any(|own| own.runbook.steps().any(is_it));
    let losses = if has(|step| matches!(step, Step::Recover { .. })) {
        without(inventory, copies, Keeper::Snapshot, Some(kept))
    } else if has_quorum || has(|step| matches!(step, Step::Force { .. })) {
        without(inventory, copies, Keeper::Node(keeper), None)
    } else {
        Vec::new()
    };
    let is_damaged = |node| copies.failures().any(|(own, error)| *own == node && error.is_damage());
    show(plan, &losses, consent, |loss| match loss {
        Loss::Writes { revision, .. } => has_chosen || *revision <= 1,
        Loss::Unread { node, .. } => has_chosen && is_damaged(node.clone()),
        Loss::Logged { .. } | Loss::Unseen { .. } => true,
    });
    losses
}

/// A rescue or a restore gives up on a cluster that is down. If that is up again, it must not go on.
pub fn still_as_planned(state: &State<Runbook>, view: &View) -> Result<(), Stop> {
    let (book, done) = (&state.run.plan, state.run.done());
    let mut open = (1..).zip(book.steps()).filter(|(number, _)| !done.contains(number));
    let rebuilds = open.any(|(_, step)| matches!(step, Step::Force { .. } | Step::Recover { .. }));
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
            "Run {}, which keeps the newest data. To go back to the snapshot all the same, run {}.",
            RESCUE,
            RESTORE
        ),
        Purpose::Move | Purpose::Rollback | Purpose::Rescue => {
            advice!("Run {}, which plans for the cluster as it is now.", RESCUE)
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
        let inspection = self.inspect_for_recovery(Some(&state), None).await?;
        let (copies, survivor) = (self.copies(&inspection).await?, &state.run.plan.survivor);
        let mut losses =
            without(&inspection.inventory, &copies, Keeper::Node(survivor.clone()), None);
        losses.retain(|loss| match loss {
            Loss::Unseen { node, .. } => consent.fenced.contains(node),
            Loss::Writes { .. } | Loss::Logged { .. } | Loss::Unread { .. } => true,
        });
        if let Some((node, error)) = copies.failures().find(|(_, error)| !error.is_damage()) {
            let cause = anyhow!("the etcd data of {node} could not be read: {error}");
            return Err(Stop::refused(cause).advising(advice!("Fix this, then run {}.", RESUME)));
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
