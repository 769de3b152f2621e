//! A patch that comes into force with a reboot could cut its node off for good. So the node first
//! tries the links that the patch gives it, which Talos takes back by itself.

use std::collections::BTreeSet;

use crate::talos_move::plan::draft::Draft;
use crate::talos_move::plan::{Finding, Options, Target};
use crate::talos_move::runbook::{ConfigStage, Step};

/// Those that have yet to try their links. Machines that are carried have no network to try them on.
fn due<'t, 'a: 't>(
    draft: &Draft,
    targets: impl Iterator<Item = &'t Target<'a>>,
    options: Options,
) -> Vec<&'t Target<'a>> {
    let steps = draft.phases().iter().flat_map(|phase| &phase.steps);
    let tried = steps.filter(|step| matches!(step, Step::TryLinks { .. })).filter_map(Step::node);
    let tried = BTreeSet::from_iter(tried);
    let is_due = |own: &&Target<'_>| {
        own.patches_links
            && own.needs_reboot
            && own.will_hold(own.to())
            && !tried.contains(own.name())
    };
    targets.filter(|own| !options.carry && is_due(own)).collect()
}

fn trial(target: &Target<'_>) -> Step {
    Step::TryLinks { node: target.name().clone() }
}

/// On every node where that takes no address from under a running etcd.
pub(super) fn try_first<'t, 'a: 't>(
    draft: &mut Draft,
    targets: impl Iterator<Item = &'t Target<'a>>,
    options: Options,
) {
    let mut due = due(draft, targets, options);
    due.retain(|own| !own.node.is_control_plane() || own.can_try_its_links());
    due.sort_by_key(|own| own.node.is_control_plane());
    draft.phase("Try the patches", due.into_iter().map(trial));
}

/// A try replaces the config of the next boot too, so the running one must keep etcd stopped.
pub(super) fn try_after_leaving<'t, 'a: 't>(
    draft: &mut Draft,
    leavers: impl Iterator<Item = &'t Target<'a>>,
    options: Options,
) {
    let steps = due(draft, leavers, options).into_iter().flat_map(|own| {
        [Step::Configure { node: own.name().clone(), config: ConfigStage::EtcdStopped }, trial(own)]
    });
    draft.phase("Try the patches outside etcd", steps);
}

pub(super) fn note_the_untried(draft: &mut Draft, all: &[Target<'_>], options: Options) {
    let untried = due(draft, all.iter(), options).into_iter();
    draft.notes.extend(untried.map(|own| Finding::Untried { node: own.name().clone() }));
}
