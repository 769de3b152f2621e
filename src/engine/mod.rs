//! The loop that runs every plan, as two state machines that do no I/O.
//!
//! The [`Schedule`] says which steps may begin. A [`Reconciler`] takes one step to its goal: it is
//! told what each look and each call came to, and how much time has passed, and says what to do
//! next. `state::Executor` does that against a real cluster, and the model check against a model.

pub mod goal;
mod halt;
mod job;
mod journal;
mod progress;
mod reconciler;
mod schedule;

pub use halt::{Failure, Halt};
pub use job::{Action, Attempt, Cause, Job, Memory, Obstacle, Phase, Verdict, Weight};
pub use journal::{Entry, Event, Run};
pub use progress::Progress;
pub use reconciler::{Next, Reconciler, Wait};
pub use schedule::Schedule;
