//! Together: while etcd still has quorum, it is told where every member will be. The members then
//! find each other there, in whatever order they boot.

use super::common::{self, Workers, each};
use super::{endpoint, patches};
use crate::talos_move::plan::draft::Draft;
use crate::talos_move::plan::{Finding, Options, Target};
use crate::talos_move::runbook::{ConfigStage, Step};

pub(super) fn draft<'t, 'a>(
    all: &'t [Target<'a>],
    members: Vec<&'t Target<'a>>,
    options: Options,
) -> Result<(Draft, &'t Target<'a>), Box<Finding>> {
    let mut draft = Draft::default();
    let leader = *members.last().ok_or(Finding::NoQuorum)?;
    let (moving, staying): (Vec<_>, Vec<_>) =
        members.into_iter().partition(|member| member.moves() || !member.is_member_in_place());
    let workers = Workers::of(all, options);

    draft.phase("Back up", [Step::Snapshot { node: leader.name().clone() }]);
    common::open(&mut draft, all);
    let to_try = Vec::from_iter(moving.iter().copied().chain(workers.within_reach()));
    common::add_addresses_to_all(&mut draft, &to_try, options);
    patches::try_first(&mut draft, all.iter(), options);
    // Open connections are not touched by this, so etcd keeps writing until the reboot.
    draft.phase("Register the new addresses", each(&moving, |node| Step::Advertise { node }));
    workers.stage(&mut draft);

    if options.carry {
        // One stays on until the others are off, so that a member which is lost by then shows in time.
        let mut members = moving.iter().copied();
        let (last, workers) = (members.next(), workers.all().filter(|worker| worker.moves()));
        common::carry(&mut draft, all, last, members.chain(workers).collect());
    } else {
        draft.phase("Your turn", common::operator(all, leader, None));
    }
    draft.side_by_side(
        "Start etcd",
        each(&moving, |node| Step::Boot { node, config: ConfigStage::Moved }),
    );
    draft.phase(
        "Regain quorum",
        [Step::Gate].into_iter().chain(staying.into_iter().filter_map(common::update)),
    );
    common::follow_the_api(&mut draft);
    endpoint::check(&mut draft, all);
    workers.finish(&mut draft);
    common::close(&mut draft, all);
    Ok((draft, leader))
}
