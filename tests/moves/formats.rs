//! A state file that a release wrote opens whole in every later one.

use std::path::Path;

use reip::job::Cause;
use reip::runbook::{Runbook, Step};
use reip::state::peek;

#[test]
fn version_1_opens_at_the_step_where_it_stopped() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/moves/states/version-1.json");
    let (state, _) = peek::<Runbook>(&path).unwrap();
    let (number, step) = state.run.next_step().unwrap();
    assert!(matches!(step, Step::Operator { .. }), "{step}");
    assert_eq!(state.run.memory(number).stopped, Some(Cause::Task));

    let stored: serde_json::Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    for (field, read) in serde_json::to_value(&state).unwrap().as_object().unwrap() {
        assert_eq!(*read, stored[field], "{field}");
    }
}
