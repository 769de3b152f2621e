//! The engine's bounds, with a clock that the test holds. `tests/model` checks it against a cluster.

#![allow(clippy::unwrap_used)]

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use anyhow::anyhow;
use futures::future::{join_all, try_join_all};
use reip::engine::{
    Cause, Entry, Event, Failure, Halt, Memory, Next, Phase, Reconciler, Run, Schedule, Verdict,
};
use reip::model::{Cluster, Consent, Digest};
use reip::state::{MappingRecord, State, Store, peek};
use reip::talos_move::runbook::{Action, Lineage, Obstacle, Purpose, Runbook};

const TIMEOUT: Duration = Duration::from_secs(600);

fn engine() -> Reconciler<Action, Obstacle> {
    Reconciler::new(Memory::default(), TIMEOUT)
}

fn empty_runbook() -> Runbook {
    Runbook {
        purpose: Purpose::Move,
        strategy: None,
        survivor: "cp1".into(),
        lineage: Lineage::default(),
        machines: Default::default(),
        moved: Default::default(),
        kubernetes: None,
        unreached: Vec::new(),
        phases: Vec::new(),
    }
}

fn empty_store(path: &Path) -> Store<Runbook> {
    let cluster = Cluster { id: "id".into(), name: "lab".into() };
    let mapping = MappingRecord { sha256: Digest::of(""), pairs: Vec::new() };
    let state = State::new(cluster, mapping, Consent::default(), empty_runbook());
    Store::create(path, state, []).unwrap()
}

fn reboot(node: &str) -> Action {
    Action::Reboot { node: node.into() }
}

/// Sends the action, loses the reply, and says whether the engine would go on.
fn survives_a_lost_reply(engine: &mut Reconciler<Action, Obstacle>, action: Action) -> bool {
    assert_eq!(engine.observed(Verdict::Act(action.clone())), Next::Send(action.clone()));
    let next = engine.replied(action, Err(Failure::transient(anyhow!("no reply"))));
    matches!(next, Next::Look { .. })
}

#[test]
fn retries_are_counted_since_the_last_progress() {
    let mut engine = engine();
    for round in 0..3 {
        assert!((0..10).all(|_| survives_a_lost_reply(&mut engine, reboot("cp1"))));
        engine.replied(reboot(&format!("w{round}")), Ok(()));
    }
    assert!((0..10).all(|_| survives_a_lost_reply(&mut engine, reboot("cp1"))));
    assert!(!survives_a_lost_reply(&mut engine, reboot("cp1")));
}

#[test]
fn an_action_that_has_no_effect_is_given_up() {
    let mut engine = engine();
    for _ in 0..3 {
        assert_eq!(engine.observed(Verdict::Act(reboot("cp1"))), Next::Send(reboot("cp1")));
        engine.replied(reboot("cp1"), Ok(()));
        assert!(matches!(engine.observed(Verdict::Act(reboot("cp1"))), Next::Look { .. }));
        engine.elapse(Duration::from_secs(10));
    }
    let halt = Halt::NoEffect(reboot("cp1"));
    assert_eq!(engine.observed(Verdict::Act(reboot("cp1"))), Next::Halt(halt));
}

#[test]
fn looks_that_never_agree_end_at_the_timeout_with_nothing_sent() {
    let mut engine = engine();
    let mut wipes =
        ["cp1", "cp2"].map(|node| Action::Wipe { node: node.into() }).into_iter().cycle();
    let mut look =
        |engine: &mut Reconciler<_, _>| engine.observed(Verdict::Act(wipes.next().unwrap()));
    assert!((0..100).all(|_| matches!(look(&mut engine), Next::Look { .. })));
    engine.elapse(TIMEOUT);
    assert_eq!(look(&mut engine), Next::Halt(Halt::Unsteady));
}

#[test]
fn a_wait_counts_only_against_its_own_obstacle() {
    let mut engine = engine();
    let clock = || Verdict::Wait(Obstacle::Clock { node: "cp1".into() });
    engine.observed(clock());
    engine.elapse(Duration::from_secs(60));
    assert_eq!(engine.observed(clock()), Next::LOOK);
    assert_eq!(engine.memory.waited, Duration::from_secs(60));
    engine.observed(clock());

    let next = engine.observed(Verdict::Wait(Obstacle::Behind { node: "cp1".into() }));
    assert!(matches!(next, Next::Wait { waited: Duration::ZERO, .. }), "{next:?}");
}

#[test]
fn no_step_begins_once_too_many_have_halted() {
    let phase = |at_once, failures, steps| Phase { title: String::new(), at_once, failures, steps };
    let phases = [phase(2, 1, vec![(); 5]), phase(1, 0, vec![()])];
    let mut schedule = Schedule::after(BTreeSet::from([1]));
    let begun = |schedule: &mut Schedule| {
        Vec::from_iter(std::iter::from_fn(|| Some(schedule.begin(&phases)?.0)))
    };
    assert_eq!(begun(&mut schedule), [2, 3]);
    schedule.end(2, false);
    assert_eq!(begun(&mut schedule), [4]);
    schedule.end(3, false);
    schedule.end(4, true);
    assert_eq!(begun(&mut schedule), [0; 0]);
}

#[test]
fn a_step_keeps_its_reason_and_cause_when_another_ends_after_it() {
    let mut run = Run::new(empty_runbook());
    let stop = Event::HandedOver { reason: "w2 is silent".into(), cause: Some(Cause::Other) };
    let entry = |(step, event)| Entry { at: jiff::Timestamp::UNIX_EPOCH, step, event };
    run.journal = [(1, stop), (2, Event::Done)].map(entry).into();
    assert_eq!(run.handed_over().as_deref(), Some("w2 is silent"));
    assert_eq!([1, 2].map(|step| run.memory(step).stopped), [Some(Cause::Other), None]);

    run.journal.push(entry((1, Event::Done)));
    assert_eq!(run.handed_over(), None);
}

#[tokio::test]
async fn steps_side_by_side_share_a_write_and_none_goes_on_before_it() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("reip-state.json");
    let store = empty_store(&path);
    let record = async |step| {
        store.record(step, Event::Done).await?;
        peek::<Runbook>(&path).map(|(state, _)| state.run.journal.len())
    };
    assert_eq!(try_join_all((1..=20).map(record)).await.unwrap(), [20; 20]);

    // A step must not take another's failed write for its own good one.
    std::fs::remove_dir_all(folder.path()).unwrap();
    let outcomes = join_all((21..=23).map(|step| store.record(step, Event::Done))).await;
    assert!(outcomes.iter().all(Result::is_err));
}

#[tokio::test]
async fn the_state_is_never_ahead_of_its_file() {
    let folder = tempfile::tempdir().unwrap();
    let store = empty_store(&folder.path().join("reip-state.json"));
    let mut waiting = Box::pin(store.record(1, Event::Done));
    assert!(futures::poll!(&mut waiting).is_pending());
    assert_eq!(store.state().position().steps_done, 0);
    waiting.await.unwrap();
    let on_disk = store.state().position();
    assert_eq!(on_disk.steps_done, 1);

    std::fs::remove_dir_all(folder.path()).unwrap();
    store.record(2, Event::Done).await.unwrap_err();
    store.update(|state| state.take_over(empty_runbook())).unwrap_err();
    assert_eq!(store.state().position(), on_disk);
}
