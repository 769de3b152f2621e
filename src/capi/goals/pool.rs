//! Moving a pool to another range of its subnet, or giving it another prefix length or gateway.
//!
//! The webhook denies dropping or excluding an address that is in use, and the allocator gives out
//! the lowest free one, so a freed address would go straight to the next machine. Old addresses
//! are therefore pinned by a finalizer, which keeps them in use until all can be dropped together.
//! The pool is paused whenever it lists an old address that is not pinned.

use super::{Goal, Verdict, existing};
use crate::capi::action::OUR_PAUSE;
use crate::capi::inventory::{Address, Inventory, Link, Pool, provider};
use crate::capi::{Action, Obstacle};
use crate::model::{Id, Ranges};

pub fn redirect(inventory: &Inventory, pool: &Id, range: &Ranges, link: Option<Link>) -> Goal {
    let pool = ours_to_edit(inventory, pool)?;
    let (inside, outside): (Vec<_>, Vec<_>) =
        inventory.addresses_in(&pool.id).partition(|address| range.contains(address.ip));
    let wanted = match outside.is_empty() {
        true => range.clone(),
        false => range.with(&outside.iter().map(|address| address.ip).collect()),
    };
    let unpinned: Vec<_> = outside.into_iter().filter(|address| !address.is_pinned).collect();
    // Only a rollback finds these: the move pinned them, and now they are wanted again.
    let to_unpin: Vec<_> = inside.into_iter().filter(|address| address.is_pinned).collect();

    let work = if let Some(going) = unpinned.iter().find(|address| address.is_deleting) {
        Some(Verdict::Wait(Obstacle::Lingering(going.id.clone())))
    } else if !unpinned.is_empty() {
        Some(Verdict::Act(Action::Pin { addresses: ids(&unpinned) }))
    } else {
        let unpin = || Verdict::Act(Action::Unpin { addresses: ids(&to_unpin) });
        listing(inventory, pool, wanted, link).or_else(|| (!to_unpin.is_empty()).then(unpin))
    };
    Ok(while_paused(pool, work))
}

pub fn narrow(inventory: &Inventory, id: &Id, range: &Ranges) -> Goal {
    let pool = ours_to_edit(inventory, id)?;
    let outside: Vec<_> =
        inventory.addresses_in(id).filter(|address| !range.contains(address.ip)).collect();
    if let Some(user) = outside.iter().find_map(|address| address.user()) {
        // A paused pool releases nothing, so it must be in working order while this lasts.
        let repair = redirect(inventory, id, range, None)?;
        let in_use = Obstacle::InUse { object: id.clone(), user: user.clone() };
        return Ok(if matches!(repair, Verdict::Done) { Verdict::Wait(in_use) } else { repair });
    }
    let pinned: Vec<_> = inventory.addresses_in(id).filter(|address| address.is_pinned).collect();
    let work = match outside.first() {
        _ if !pinned.is_empty() => Some(Verdict::Act(Action::Unpin { addresses: ids(&pinned) })),
        Some(going) => Some(Verdict::Wait(Obstacle::Lingering(going.id.clone()))),
        None => listing(inventory, pool, range.clone(), None),
    };
    Ok(while_paused(pool, work))
}

fn ours_to_edit<'a>(inventory: &'a Inventory, id: &Id) -> Goal<&'a Pool> {
    let pool = existing(inventory.pool(id), id)?;
    match pool.paused_by.as_deref() {
        None | Some(OUR_PAUSE) => Ok(pool),
        Some(_) => Err(Obstacle::Paused(id.clone()).into()),
    }
}

fn while_paused(pool: &Pool, work: Option<Verdict>) -> Verdict {
    match (work, pool.paused_by.is_some()) {
        (Some(_), false) => Verdict::Act(Action::Pause { pool: pool.id.clone() }),
        (Some(work), true) => work,
        (None, true) => Verdict::Act(Action::Unpause { pool: pool.id.clone() }),
        (None, false) => Verdict::Done,
    }
}

/// The next thing to do so that the pool and its source both list these addresses.
fn listing(
    inventory: &Inventory,
    pool: &Pool,
    addresses: Ranges,
    link: Option<Link>,
) -> Option<Verdict> {
    let in_pool = (pool.layout.addresses.clone(), pool.layout.link());
    let source = pool.source.as_ref().and_then(|source| inventory.object(source));
    let in_source = source.and_then(|source| {
        let place = provider::range_of(source, &pool.id)?;
        source.get(&format!("{place}/addresses")).zip(Link::read(source, &place))
    });
    let is_wanted = |(listed, linked): &(Ranges, Link)| {
        *listed == addresses && link.is_none_or(|link| link == *linked)
    };
    let (object, id) = (pool.source.as_ref().unwrap_or(&pool.id).clone(), pool.id.clone());
    if !is_wanted(in_source.as_ref().unwrap_or(&in_pool)) {
        return Some(Verdict::Act(Action::SetAddresses { object, pool: id, addresses, link }));
    }
    (!is_wanted(&in_pool))
        .then_some(Verdict::Wait(Obstacle::Underived { pool: id, cluster: object }))
}

fn ids(addresses: &[&Address]) -> Vec<Id> {
    addresses.iter().map(|address| address.id.clone()).collect()
}
