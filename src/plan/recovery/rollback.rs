//! Rollback: a move from wherever the nodes are to their original configs. Nothing is restored,
//! so what was written meanwhile stays.

use super::{Destination, check_fences};
use crate::cluster::Inventory;
use crate::job::Consent;
use crate::plan::{Finding, Options, Plan, Target, kubernetes, strategy};
use crate::runbook::{Edition, Purpose};

pub fn rollback<'a>(
    inventory: &'a Inventory,
    origin: &Destination<'_>,
    consent: &Consent,
    options: Options,
) -> Plan<'a> {
    let mut plan = Plan::new(Purpose::Rollback, options);
    check_fences(
        &mut plan,
        inventory,
        origin.absent(inventory).map(|(name, _)| name.clone()).collect(),
        consent,
    );
    // One member alone may be down, as after a wrong gateway. Of several, none can be told to leave.
    let holders = inventory.nodes.iter().filter(|node| node.live.etcd.has_data).count();
    plan.add((inventory.members().is_none() && holders != 1).then_some(Finding::NoQuorum));

    let mut targets: Vec<_> =
        inventory.nodes.iter().map(|node| origin.target(inventory, node)).collect();
    Target::admit_spare(&mut targets, options.spare);
    let is_out_of_place =
        |target: &Target<'_>| target.node.is_control_plane() && !target.is_member_in_place();
    let anyone_rejoins = targets.iter().any(is_out_of_place);
    for target in &mut targets {
        target.may_rejoin = anyone_rejoins;
        // What was applied without a reboot, and gave no address, is taken back without one.
        let machine = origin.book.machines.get(target.name());
        if machine.is_some_and(|machine| {
            machine.is(target.node.live.running, &[Edition::Pinned, Edition::Switched])
        }) {
            target.needs_reboot = false;
        }
        if !options.carry && !inventory.operator.contains_key(&target.to()) {
            plan.add([Finding::NoRoute { node: target.name().clone(), address: target.to() }]);
        }
    }
    if anyone_rejoins || targets.iter().any(Target::changes_anything) || kubernetes::lags(inventory)
    {
        plan.adopt(strategy::work(Purpose::Rollback, inventory, &targets, options));
    }
    if let Some(work) = &mut plan.work {
        origin.bequeath(inventory, &mut work.runbook);
        work.runbook.lineage.cluster = work.runbook.lineage.cluster.or(origin
            .book
            .lineage
            .cluster
            .filter(|_| origin.history.len() == 1));
    }
    plan.targets = targets;
    plan.involve_kubernetes(inventory, &origin.history);
    plan
}
