//! Changing a cluster's DNS servers, with evidence that new machines will get them.

use std::net::IpAddr;

use super::{Goal, Memory, Trust, act, ask, blocked, existing, not_generated, unpaused, wait};
use crate::capi::inventory::{Inventory, provider};
use crate::capi::{Action, Obstacle};
use crate::engine::Cause;
use crate::model::{Id, Object};

pub fn set(
    inventory: &Inventory,
    cluster: &Id,
    id: &Id,
    servers: &[IpAddr],
    memory: &Memory,
    trust: &Trust,
) -> Goal {
    let object = existing(inventory.object(id), id)?;
    // Reasons are title-cased on their way into an event.
    let events = |reason: &'static str| {
        inventory.of_kind("Event").filter(move |event| {
            event.text("/involvedObject/uid") == Some(object.uid())
                && event.text("/reason").is_some_and(|said| said.eq_ignore_ascii_case(reason))
        })
    };
    let (successes, failures) = (events("SuccessfulUpdateSubnet"), events("FailedUpdateSubnet"));

    if provider::nameservers(object).as_deref() != Some(servers) {
        unpaused(inventory, [cluster, id])?;
        not_generated(inventory, id)?;
        let seen = successes.chain(failures).map(occurrence).collect();
        return act(Action::SetNameservers { object: id.clone(), servers: servers.into(), seen });
    }
    // Proxmox reads the field itself whenever it makes a machine.
    if id.kind != "OpenStackCluster" || trust.confirmed.contains(cluster) {
        return Ok(());
    }
    let seen = memory.sent().rev().find_map(|action| {
        if let Action::SetNameservers { seen, .. } = action { Some(seen) } else { None }
    });
    let is_new = |event: &&Object| seen.is_some_and(|seen| !seen.contains(&occurrence(event)));
    if successes.filter(is_new).count() > 0 {
        return Ok(());
    }
    // After a resume, a provider that failed gets time to try again.
    let may_retry = memory.is_just_resumed(Cause::Provider) && memory.waited < trust.patience;
    match failures.filter(is_new).last() {
        Some(event) if !may_retry => blocked(Obstacle::SubnetFailed {
            object: id.clone(),
            message: event.text("/message").unwrap_or_default().replace(char::is_control, " "),
        }),
        None if memory.is_overdue(trust.patience, Cause::Provider) => {
            ask(Obstacle::Unconfirmed { cluster: cluster.clone() })
        }
        _ => wait(Obstacle::NoEvent(id.clone())),
    }
}

/// An event that happens again is the same object at a later version. No clock is compared.
fn occurrence(event: &Object) -> String {
    format!("{}@{}", event.uid(), event.text("/metadata/resourceVersion").unwrap_or_default())
}
