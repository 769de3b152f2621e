//! Does the move run into anything that lives in Kubernetes?

use crate::talos_move::plan::{Finding, Request, Target};

pub(super) fn check(request: &Request<'_>, targets: &[Target<'_>], findings: &mut Vec<Finding>) {
    let Ok(kubernetes) = &request.inventory.kubernetes else { return };
    let leftovers = &kubernetes.leftovers;

    let foreign = kubernetes.nodes.iter().filter(|node| !node.is_talos);
    let nodes: Vec<_> = foreign.map(|node| node.item.name.as_str().into()).collect();
    findings.extend((!nodes.is_empty()).then_some(Finding::ForeignNodes { nodes }));

    for target in targets {
        let old_vips: Vec<_> = target.before().links.iter().flat_map(|link| &link.vips).collect();
        let own =
            target.addresses.iter().map(|net| net.addr()).filter(|new| !target.node.holds(*new));
        for address in own.chain(target.vips().filter(|vip| !old_vips.contains(&vip))) {
            let pool = leftovers.pool_holding(address);
            findings.extend(
                pool.map(|pool| Finding::InBalancerPool { address, pool: pool.to_string() }),
            );
        }
    }

    let monitors: Vec<_> =
        leftovers.moving_monitors(request.mapping).map(ToString::to_string).collect();
    let is_accepted = request.options.move_ceph_monitors;
    findings
        .extend((!monitors.is_empty()).then_some(Finding::CephMonitors { monitors, is_accepted }));

    let examples = leftovers.hits.iter().take(3).map(ToString::to_string).collect();
    findings.extend(
        (leftovers.total > 0).then_some(Finding::Leftovers { total: leftovers.total, examples }),
    );
    let unread: Vec<_> = leftovers.unread.iter().map(|unread| unread.what.clone()).collect();
    findings.extend((!unread.is_empty()).then_some(Finding::Unscanned { unread }));
}
