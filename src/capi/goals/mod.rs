//! Decides the next action of each step, from the management cluster and from what was tried.

#![expect(clippy::result_large_err, reason = "a step makes one decision for each look")]

mod dns;
mod objects;
mod pool;
mod roll;

use std::collections::BTreeSet;
use std::time::Duration;

use super::inventory::Inventory;
use super::{Action, Obstacle, Step};
use crate::engine;
use crate::engine::goal::{Decision, act, ask, blocked, wait};
use crate::model::Id;

type Verdict = engine::Verdict<Action, Obstacle>;
type Memory = engine::Memory<Action>;
type Goal<T = ()> = Result<T, Decision<Action, Obstacle>>;

/// What to do if OpenStack reports no event for the update of a subnet.
#[derive(Clone, Debug, Default)]
pub struct Trust {
    /// Clusters whose subnet the operator has looked at.
    pub confirmed: BTreeSet<Id>,
    /// How long to wait for the event before asking the operator to look.
    pub patience: Duration,
}

pub fn decide(step: &Step, inventory: &Inventory, memory: &Memory, trust: &Trust) -> Verdict {
    let goal = match step {
        Step::Redirect { pool, range, link } => pool::redirect(inventory, pool, range, *link),
        Step::Narrow { pool, range } => pool::narrow(inventory, pool, range),
        Step::CreatePool { pool } => objects::create_pool(inventory, pool),
        Step::DeletePool { pool } => objects::delete(inventory, pool, inventory.user_of(pool)),
        Step::AddZone(zone) => objects::add_zone(inventory, zone),
        Step::RemoveZone(zone) => objects::remove_zone(inventory, zone),
        Step::CopyTemplate(copy) => objects::copy_template(inventory, copy),
        Step::DeleteTemplate { template } => objects::delete_template(inventory, template),
        Step::Nameservers { cluster, object, servers } => {
            dns::set(inventory, cluster, object, servers, memory, trust)
        }
        Step::Roll(roll) => roll::roll(inventory, roll, memory),
    };
    let Decision::Verdict(verdict) = goal.into();
    verdict
}

/// The actions that a step takes until it has to wait for a controller.
pub fn foreseen(step: &Step, inventory: &Inventory) -> Vec<Action> {
    let (mut inventory, mut actions) = (inventory.clone(), Vec::new());
    while let Verdict::Act(action) = decide(step, &inventory, &Memory::default(), &Trust::default())
        && !actions.contains(&action)
    {
        let subjects = action.subjects().iter().filter_map(|id| inventory.object(id));
        inventory =
            inventory.with(Vec::from_iter(subjects.filter_map(|own| action.applied_to(own))));
        actions.push(action);
    }
    actions
}

/// Whether [`decide`] reads objects of this kind for the step. No other kinds are listed.
pub fn reads(step: &Step, kind: &str) -> bool {
    let is_among = |kinds: &[&str]| kinds.contains(&kind);
    match step {
        Step::Redirect { pool, .. } => is_among(&[&pool.kind, "IPAddress", "ProxmoxCluster"]),
        Step::CreatePool { pool } => kind == pool.kind(),
        Step::AddZone(zone) => is_among(&[&zone.cluster.kind, "InClusterIPPool"]),
        Step::Nameservers { cluster, object, .. } => is_among(&[&cluster.kind, &object.kind]),
        Step::CopyTemplate(copy) => kind == copy.id.kind,
        Step::DeleteTemplate { template } => {
            is_among(&[&template.kind, "MachineDeployment"]) || kind.ends_with("ControlPlane")
        }
        Step::Narrow { .. } | Step::DeletePool { .. } | Step::RemoveZone(_) | Step::Roll(_) => true,
    }
}

fn existing<T>(found: Option<T>, id: &Id) -> Goal<T> {
    found.map_or_else(|| blocked(Obstacle::Missing(id.clone())), Ok)
}

fn unpaused<'a>(inventory: &Inventory, ids: impl IntoIterator<Item = &'a Id>) -> Goal {
    let paused = ids.into_iter().find(|id| inventory.is_paused(id));
    paused.map_or(Ok(()), |id| blocked(Obstacle::Paused(id.clone())))
}

/// Preflight has checked this too, but a run may last for days.
fn not_generated(inventory: &Inventory, id: &Id) -> Goal {
    if inventory.is_generated(id) { blocked(Obstacle::Generated(id.clone())) } else { Ok(()) }
}
