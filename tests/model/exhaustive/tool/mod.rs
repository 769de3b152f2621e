//! reip's side of the model: its real planner, steps and engine, with a stand-in for what does I/O.

mod book;
mod looks;
mod planner;
mod process;

pub use book::{Book, Order};
pub use looks::{Glance, Judgement, Looks, Next, Observation};
pub use planner::{Planned, Planner, Recovery};
pub use process::{Consent, Input, Reip, Stop};
