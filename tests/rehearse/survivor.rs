//! Faults that used to end a move.

use crate::{IMPATIENT, rehearse};

#[test]
fn the_move_goes_on_when_the_member_that_was_to_stay_dies() {
    let faults = ["death, when: before, call: leave, node: cp1"];
    // reip forces a member only after it has waited ten seconds for quorum.
    let rehearsal = rehearse("three-nodes", &faults, &["--", "--timeout=30s"]).passes(1);
    let verdict = &rehearsal.verdict;
    assert!(verdict.took_only_resume(false) && verdict.voters.len() == 2, "{}", rehearsal.output);
}

#[test]
fn and_when_it_dies_in_its_last_reboot() {
    let faults = ["death, when: after, call: reboot, to: cp1, delay: 0.2"];
    let rehearsal = rehearse("three-nodes", &faults, &["--", IMPATIENT]).passes(1);
    assert!(rehearsal.shows("reip resume --fenced cp1").verdict.took_only_resume(false));
}

#[test]
fn a_dead_member_that_was_the_cluster_endpoint_is_replaced_in_any_strategy() {
    let faults = ["death, node: cp1, when: before, call: apply, to: w1"];
    let rehearsal = rehearse("three-nodes", &faults, &["--strategy=together", "--", IMPATIENT]);
    let verdict = &rehearsal.passes(1).verdict;
    assert!(verdict.took_only_resume(false) && verdict.voters.len() == 2);
}

#[test]
fn a_worker_that_loses_its_staged_config_is_given_it_again_before_it_is_carried() {
    let faults = ["power-cut, when: after, call: apply, to: w1, lasts: 1"];
    let rehearsal = rehearse("carry", &faults, &[]).passes(1);
    assert_eq!(
        rehearsal.output.stderr.matches("staging the new config for the next boot of w1\n").count(),
        2
    );
}
