//! Moving a pool to another range of its subnet, or giving it another prefix length or gateway.
//!
//! The webhook denies dropping or excluding an address that is in use, and the allocator gives out
//! the lowest free one, so a freed address would go straight to the next machine. Old addresses
//! are therefore pinned by a finalizer, which keeps them in use until all can be dropped together.
//! The pool is paused whenever it lists an old address that is not pinned.

use super::{Goal, act, blocked, existing, wait};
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

    while_paused(pool, || {
        gone(unpinned.iter().copied().find(|address| address.is_deleting))?;
        all_at_once(&unpinned, |addresses| Action::Pin { addresses })?;
        listed(inventory, pool, wanted, link)?;
        all_at_once(&to_unpin, |addresses| Action::Unpin { addresses })
    })
}

pub fn narrow(inventory: &Inventory, id: &Id, range: &Ranges) -> Goal {
    let pool = ours_to_edit(inventory, id)?;
    let outside = || inventory.addresses_in(id).filter(|address| !range.contains(address.ip));
    if let Some(user) = outside().find_map(Address::user) {
        // A paused pool releases nothing, so it must be in working order while this lasts.
        redirect(inventory, id, range, None)?;
        return wait(Obstacle::InUse { object: id.clone(), user: user.clone() });
    }
    let pinned: Vec<_> = inventory.addresses_in(id).filter(|address| address.is_pinned).collect();
    while_paused(pool, || {
        all_at_once(&pinned, |addresses| Action::Unpin { addresses })?;
        gone(outside().next())?;
        listed(inventory, pool, range.clone(), None)
    })
}

fn ours_to_edit<'a>(inventory: &'a Inventory, id: &Id) -> Goal<&'a Pool> {
    let pool = existing(inventory.pool(id), id)?;
    match pool.paused_by.as_deref() {
        None | Some(OUR_PAUSE) => Ok(pool),
        Some(_) => blocked(Obstacle::Paused(id.clone())),
    }
}

fn while_paused(pool: &Pool, work: impl FnOnce() -> Goal) -> Goal {
    match (work(), pool.paused_by.is_some()) {
        (Err(_), false) => act(Action::Pause { pool: pool.id.clone() }),
        (Ok(()), true) => act(Action::Unpause { pool: pool.id.clone() }),
        (work, _) => work,
    }
}

/// The pool and its source both list these addresses.
fn listed(inventory: &Inventory, pool: &Pool, addresses: Ranges, link: Option<Link>) -> Goal {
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
        return act(Action::SetAddresses { object, pool: id, addresses, link });
    }
    if is_wanted(&in_pool) {
        Ok(())
    } else {
        wait(Obstacle::Underived { pool: id, cluster: object })
    }
}

/// Holds once there is no such address.
fn gone(address: Option<&Address>) -> Goal {
    address.map_or(Ok(()), |going| wait(Obstacle::Lingering(going.id.clone())))
}

/// Holds once there are no such addresses.
fn all_at_once(addresses: &[&Address], action: fn(Vec<Id>) -> Action) -> Goal {
    let ids = Vec::from_iter(addresses.iter().map(|address| address.id.clone()));
    if ids.is_empty() { Ok(()) } else { act(action(ids)) }
}
