//! Decides the next action of each step, from the management cluster and from what was tried.

mod dns;
mod objects;
mod pool;
mod roll;

use std::collections::BTreeSet;
use std::time::Duration;

use super::inventory::Inventory;
use super::{Action, Obstacle, Step};
use crate::engine;
use crate::model::Id;

type Verdict = engine::Verdict<Action, Obstacle>;
type Memory = engine::Memory<Action>;

/// What to do if OpenStack reports no event for the update of a subnet.
#[derive(Clone, Debug, Default)]
pub struct Trust {
    /// Clusters whose subnet the operator has looked at.
    pub confirmed: BTreeSet<Id>,
    /// How long to wait for the event before asking the operator to look.
    pub patience: Duration,
}

pub fn decide(step: &Step, inventory: &Inventory, memory: &Memory, trust: &Trust) -> Verdict {
    let verdict = match step {
        Step::Redirect { pool, range, link } => pool::redirect(inventory, pool, range, *link),
        Step::Narrow { pool, range } => pool::narrow(inventory, pool, range),
        Step::CreatePool { pool } => Ok(objects::create_pool(inventory, pool)),
        Step::DeletePool { pool } => Ok(objects::delete(inventory, pool, inventory.user_of(pool))),
        Step::AddZone(zone) => objects::add_zone(inventory, zone),
        Step::RemoveZone(zone) => objects::remove_zone(inventory, zone),
        Step::CopyTemplate(copy) => Ok(objects::copy_template(inventory, copy)),
        Step::DeleteTemplate { template } => Ok(objects::delete_template(inventory, template)),
        Step::Nameservers { cluster, object, servers } => {
            dns::set(inventory, cluster, object, servers, memory, trust)
        }
        Step::Roll(roll) => roll::roll(inventory, roll, memory),
    };
    verdict.unwrap_or_else(|obstacle| Verdict::Blocked(*obstacle))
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

/// An error blocks the step.
type Goal<T = Verdict> = Result<T, Box<Obstacle>>;

fn existing<T>(found: Option<T>, id: &Id) -> Goal<T> {
    found.ok_or_else(|| Obstacle::Missing(id.clone()).into())
}

fn unpaused<'a>(inventory: &Inventory, ids: impl IntoIterator<Item = &'a Id>) -> Goal<()> {
    let paused = ids.into_iter().find(|id| inventory.is_paused(id));
    paused.map_or(Ok(()), |id| Err(Obstacle::Paused(id.clone()).into()))
}

/// Preflight has checked this too, but a run may last for days.
fn not_generated(inventory: &Inventory, id: &Id) -> Goal<()> {
    if inventory.is_generated(id) { Err(Obstacle::Generated(id.clone()).into()) } else { Ok(()) }
}

/// Everything sent in this step, oldest first, whether or not it arrived.
fn sent(memory: &Memory) -> impl DoubleEndedIterator<Item = &Action> {
    memory.earlier.iter().chain(&memory.recent).map(|attempt| &attempt.action)
}
