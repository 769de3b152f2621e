//! reip's side of the model: its real planner and step logic, inside a stand-in for what does I/O.

mod book;
mod executor;
mod looks;
mod planner;

pub use book::{Book, Order};
pub use executor::{Consent, Input, Reip, Stop};
pub use looks::{Glance, Judgement, Looks, Next, Sight};
pub use planner::{Planned, Planner, Recovery};
