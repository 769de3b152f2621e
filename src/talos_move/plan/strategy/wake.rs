//! Control planes that have booted on a subnet which the site lacks have no time. So their etcd does
//! not start, and the workers get no certificate and cannot be seen. This gives the control planes the
//! true network next to the planned one, after which the rest is an ordinary move.

use super::common::{self};
use crate::model::NodeName;
use crate::talos_move::plan::draft::Draft;
use crate::talos_move::plan::{Finding, Request, Target};
use crate::talos_move::runbook::{ConfigStage, Step};

pub(super) fn draft(
    request: &Request<'_>,
    all: &[Target<'_>],
) -> Result<(Draft, NodeName), Box<Finding>> {
    let members = Vec::from_iter(all.iter().filter(|target| target.node.is_control_plane()));
    let book = request.end().and_then(|end| end.history().next_back()).ok_or(Finding::NoData)?;
    let mut draft = Draft::default();
    for target in &members {
        let both = target.stage(ConfigStage::BothAddresses).and_then(|both| {
            let (routed, ntp) = (both.with_network_of(&target.config, None)?, &target.after().ntp);
            if ntp.is_empty() { Ok(routed) } else { routed.with_ntp(ntp) }
        });
        draft.provide(target, ConfigStage::BothAddresses, both)?;
    }
    common::give_both_addresses(
        &mut draft,
        "Add the new addresses, gateway, DNS and NTP",
        &members,
        Vec::new(),
    );
    let awaited = book.machines.keys().map(|node| Step::Await { node: node.clone() });
    draft.side_by_side("Wait for the nodes", awaited);
    draft.phase("Your turn", [Step::PlanTheRest]);
    let survivor = members
        .iter()
        .min_by_key(|own| (*own.name() != book.survivor, !own.node.live.etcd.has_data));
    Ok((draft, survivor.ok_or(Finding::NoData)?.name().clone()))
}
