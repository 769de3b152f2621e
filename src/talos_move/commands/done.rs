//! For a command that has no step left to run: exit status 0 still has to mean that the cluster works.

use std::collections::BTreeSet;

use anyhow::anyhow;

use super::{Context, end};
use crate::mapping::Mapping;
use crate::model::{Consent, NodeName, Stop, Verb, advice, fences, list};
use crate::state::State;
use crate::talos_move::inventory::{Inventory, Node};
use crate::talos_move::runbook::{Purpose, Runbook};

impl Context<'_> {
    /// The run was verified by an earlier process, and anything may have happened since.
    pub(super) async fn still_works(&self, state: &State<Runbook>) -> Result<(), Stop> {
        let inventory = self.observe(Some(state), &Mapping::default()).await?.inventory;
        self.up_to_date(state, inventory.mark.as_ref(), (Verb::Rescue, false))?;
        works(&inventory, &state.run.plan, &state.consent)
    }
}

/// Every node answers or is fenced, and the control planes serve one cluster.
fn works(inventory: &Inventory, book: &Runbook, consent: &Consent) -> Result<(), Stop> {
    let survivor = inventory.nodes.iter().find(|node| node.name == book.survivor);
    let listed =
        survivor.and_then(|node| node.live.etcd.members.as_deref()).or(inventory.members());
    let is_amiss = |node: &&Node| {
        let members = node.live.etcd.members.as_deref();
        let is_out = members.is_none() || members != listed;
        node.has_temporary_setting() || node.has_overlay() || (node.is_control_plane() && is_out)
    };
    let is_absent = |node: &&NodeName| inventory.nodes.iter().all(|own| own.name != **node);
    let members = listed.into_iter().flatten().filter_map(|own| own.name.as_ref());
    let planned = book.machines.keys().filter(|node| !consent.fenced.contains(*node));
    let amiss = inventory.nodes.iter().filter(is_amiss).map(|node| &node.name);
    let amiss = BTreeSet::from_iter(amiss.chain(planned.chain(members).filter(is_absent)));
    if amiss.is_empty() {
        return Ok(());
    }
    let cause = anyhow!("no step is left, but the cluster does not work on {}", list(amiss));
    let fences = fences(consent.fenced.iter().filter(is_absent));
    Err(Stop::failed(cause)
        .advising(advice!("Run `reip rescue{fences}`, which says why and repairs it.")))
}

/// What a rescue has left to the operator is not done when its steps are.
pub fn nothing_is_left(state: &State<Runbook>) -> Result<(), Stop> {
    let Some(what) = &state.left_open else {
        return if state.run.plan.purpose == Purpose::Rescue {
            no_move_is_open(state)
        } else {
            Ok(())
        };
    };
    let fenced = &state.consent.fenced;
    let mut next = advice!("Run `reip rescue{}`, which says what to do about it.", fences(fenced));
    if !fenced.is_empty() {
        next = next.and(advice!("If those machines are on again, run `reip rescue`."));
    }
    Err(Stop::waiting(anyhow!("{what}.")).advising(next))
}

/// A healthy etcd does not mean that a move is done.
pub fn no_move_is_open(state: &State<Runbook>) -> Result<(), Stop> {
    let Some(run) = end::unfinished(state).filter(|run| run.plan.is_a_move()) else {
        return Ok(());
    };
    let cause = anyhow!("etcd is healthy, but the {} is not finished.", run.plan.purpose);
    Err(Stop::waiting(cause)
        .advising(advice!("Finish it with `reip resume`, or go back with `reip rollback`.")))
}
