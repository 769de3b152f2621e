//! Putting a plan that has its yes into the state file, in the place of whatever run that holds.

use jiff::Timestamp;

use super::{Context, Ending, Input};
use crate::model::{Consent, NodeName, Stop};
use crate::state::snapshot::Snapshot;
use crate::state::{Backup, State, Store, StoreError};
use crate::talos_move::inspect::{Download, holds};
use crate::talos_move::plan::{Order, Work};
use crate::talos_move::runbook::{ConfigStage, Runbook};

/// What is left of a plan once it has been shown.
#[derive(Debug)]
pub struct Approved {
    pub work: Work,
    /// With the losses that the plan has shown.
    pub consent: Consent,
    pub data_from: Option<NodeName>,
    pub left_open: Option<String>,
}

impl Context<'_> {
    pub(super) async fn begin(&self, approved: Approved, input: Input) -> Result<Ending, Stop> {
        let (inventory, book) = (&input.inspection.inventory, &approved.work.runbook);
        let (is_apply, is_half_moved) =
            (*input.order() == Order::Apply, input.recovery.iter().any(|own| own.is_half_moved));
        let mut state = self.store.get().map(|store| store.state().clone()).unwrap_or_else(|| {
            // A recovery's steps are not in the file before its copies of the data are on disk.
            let phases = if is_apply { book.phases.clone() } else { Vec::new() };
            let (mapping, consent) = (input.given.record(), approved.consent.clone());
            State::new(
                inventory.cluster.clone(),
                mapping,
                consent,
                Runbook { phases, ..book.clone() },
            )
        });
        let copies = input.recovery.iter().flat_map(|own| own.copies.values());
        let members = Vec::from_iter(copies.flat_map(|copy| copy.members.clone()));
        let claim = self.claim(&state, book, inventory.mark.as_ref(), &members).await?;
        let store = match self.store.get() {
            Some(store) => store,
            None => {
                (state.turn, state.began_midway) = (Some(claim.turn()), is_apply && is_half_moved);
                let store = Store::create(self.state_file, state, approved.work.configs());
                let store = store.map_err(Stop::refused)?;
                self.store.get_or_init(|| store)
            }
        };
        if !is_apply {
            take_over(store, approved, input, claim.turn(), self.computer.now())
                .map_err(Stop::refused)?;
        }
        self.execute(store, claim).await
    }
}

/// The configs and the data are on disk before the state names them.
fn take_over(
    store: &Store<Runbook>,
    Approved { work, consent, data_from, left_open }: Approved,
    input: Input,
    turn: u64,
    now: Timestamp,
) -> Result<(), StoreError> {
    store.keep_configs(work.configs())?;
    let is_chosen = input.source.is_some() || input.order().data_from().is_some();
    let is_move = work.runbook.is_a_move();
    let mapping =
        (*input.order() == Order::Resume && !input.given.is_empty()).then(|| input.given.record());
    let goes_on =
        input.recovery.iter().flat_map(|own| &own.end).any(|end| end.stage == ConfigStage::Final);
    // The last is the history that the cluster will have. A move takes a snapshot of its own.
    let (mut found, _folder) = input.copies.into_downloads();
    found.retain(|_| !is_move && !work.runbook.phases.is_empty());
    found.sort_by_key(|(node, _)| Some(node) == data_from.as_ref());
    let found = found.into_iter().map(|(node, copy)| (Some(node), copy));
    let (source, _its_folder) = input.source.map(|own| ((None, own.copy), own.folder)).unzip();
    let data = Vec::from_iter(found.chain(source));

    // Verification compares with every copy that the operator has not given up.
    let kept = data.last().map(|(_, copy)| &copy.snapshot);
    let is_held = |copy: &Snapshot| kept.is_some_and(|kept| holds(kept, copy));
    let earlier = store.baselines().filter(|(_, copy)| is_held(copy));
    let earlier = Vec::from_iter(earlier.map(|(path, _)| path));
    let given_up = data.iter().map(|(_, copy)| is_chosen && !is_held(&copy.snapshot));
    let given_up = Vec::from_iter(given_up);
    let keep = |((node, copy), superseded): ((_, Download), _)| {
        let backup = store.keep_snapshot(copy.file, &copy.snapshot, node, copy.taken, now)?;
        Ok(Backup { superseded, ..backup })
    };
    let backups = data.into_iter().zip(given_up).map(keep);
    let (backups, folder) = (backups.collect::<Result<Vec<_>, _>>()?, store.folder());
    store.update(|state| {
        for backup in state.backups.iter_mut().filter(|_| !backups.is_empty()) {
            backup.superseded = !earlier.contains(&folder.join(&backup.file));
        }
        state.backups.extend(backups);
        state.set_aside.iter_mut().for_each(|old| old.is_held &= !is_chosen);
        if !state.run.is_finished() && state.run.plan.is_a_move() {
            state.is_postponed = !goes_on || !work.runbook.unreached.is_empty();
        }
        state.is_postponed &= !is_move;
        (state.consent, state.turn, state.left_open) = (consent, Some(turn), left_open);
        mapping.into_iter().for_each(|mapping| state.mapping = mapping);
        state.take_over(work.runbook);
    })
}
