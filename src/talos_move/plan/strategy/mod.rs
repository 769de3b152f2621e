//! The ways to move a cluster. Each is one file that reads like its runbook; the parts that they
//! share are in `common`.

mod at_once;
pub(super) mod common;
mod ranges;
mod rolling;
mod scale_down;
mod together;
pub(super) mod turns;

pub(super) use self::ranges::Extent;
use super::draft::Draft;
use super::survivor::Roles;
use super::{Finding, Options, Target, Unsuited, Work};
use crate::talos_move::inventory::Inventory;
use crate::talos_move::runbook::{Purpose, Strategy};

impl Strategy {
    pub fn needs(self) -> &'static str {
        match self {
            Self::ScaleDown => "nothing special of the network",
            Self::Rolling => "a route between the two networks, without NAT",
            Self::Together => "a majority of the members to boot again",
        }
    }
}

pub(super) fn work(
    purpose: Purpose,
    inventory: &Inventory,
    targets: &[Target<'_>],
    options: Options,
) -> Result<Work, Box<Finding>> {
    let (draft, survivor) = draft(inventory, targets, options)?;
    let mut work = draft.finish(purpose, inventory, targets, survivor)?;
    work.runbook.strategy = Some(options.strategy);
    Ok(work)
}

/// The steps, and the member whose list counts.
pub(super) fn draft<'t, 'a>(
    inventory: &Inventory,
    targets: &'t [Target<'a>],
    options: Options,
) -> Result<(Draft, &'t Target<'a>), Box<Finding>> {
    let stays = |target: &Target<'_>| !target.moves();
    if let Some(extent) = Extent::of(inventory, targets).filter(|_| targets.iter().all(stays)) {
        return ranges::draft(inventory, targets, &extent, options);
    }
    if options.strategy != Strategy::ScaleDown || options.carry {
        turns::refuse_overlap(targets)?;
    }
    let mut control_planes = targets.iter().filter(|target| target.node.is_control_plane());
    // With every member in place, all strategies come to the same.
    let strategy = if control_planes.all(Target::is_member_in_place) {
        Strategy::ScaleDown
    } else {
        options.strategy
    };
    match strategy {
        Strategy::ScaleDown => {
            let roles = Roles::choose(targets)?;
            Ok((scale_down::draft(inventory, targets, &roles, options)?, roles.survivor))
        }
        Strategy::Rolling => rolling::draft(targets, members(targets, options)?, options),
        Strategy::Together => together::draft(targets, members(targets, options)?, options),
    }
}

/// The members, leader last, for a strategy in which each holds both its addresses for a while.
fn members<'t, 'a>(
    targets: &'t [Target<'a>],
    options: Options,
) -> Result<Vec<&'t Target<'a>>, Box<Finding>> {
    let mut members: Vec<_> =
        targets.iter().filter(|target| target.node.is_control_plane()).collect();
    members.sort_by_key(|member| member.node.live.etcd.is_leader());
    let why = match options.strategy {
        Strategy::Rolling if options.carry => Unsuited::Carried,
        Strategy::Rolling if members.len() < 3 => Unsuited::TooFewMembers,
        _ if !options.carry && !members.iter().all(|member| member.stays_on_its_link()) => {
            Unsuited::ChangesLink
        }
        Strategy::ScaleDown | Strategy::Rolling | Strategy::Together => return Ok(members),
    };
    Err(Finding::Unsuited { strategy: options.strategy, why }.into())
}
