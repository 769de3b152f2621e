//! Looking at a run without changing anything.

use super::Context;
use crate::model::check::Check;
use crate::model::{Mark, Stop, View};
use crate::state::{self, State, Store};
use crate::talos_move::inspect::{ControlPlanes, Fleet};
use crate::talos_move::runbook::Runbook;
use crate::talos_move::verify::Verifier;

#[derive(Debug)]
pub struct Standing {
    pub view: View,
    /// The mark of a run that has gone further than the state file knows.
    pub overtaken_by: Option<Mark>,
}

impl Context<'_> {
    pub async fn status(&self, state: &State<Runbook>) -> Result<Standing, Stop> {
        let (computer, book) = (&self.computer, &state.run.plan);
        let (fleet, members) = (Fleet::new(computer, book), ControlPlanes::of(computer, book));
        let (bound, view, mark) =
            tokio::join!(self.bind(state), fleet.look_at_all(), members.mark());
        bound?;
        // A run that is under way here writes the file first and the mark after it.
        let now = state::peek::<Runbook>(self.state_file).map_or(state.clone(), |(now, _)| now);
        Ok(Standing { view, overtaken_by: mark.filter(|mark| now.is_behind(mark)) })
    }

    pub async fn verify(&self, store: &Store<Runbook>) -> Result<Vec<Check>, Stop> {
        let state = store.state().clone();
        self.bind(&state).await?;
        let (book, fleet) = (&state.run.plan, &Fleet::new(&self.computer, &state.run.plan));
        Ok(Verifier { store, book, fleet }.all().await)
    }
}
