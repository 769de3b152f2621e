//! The part of a runbook that concerns Kubernetes: what it is to become, and in which steps.

pub mod addon;
mod aim;
mod change;
mod chore;
pub mod copy;
mod hitch;
mod readings;

pub use aim::{Aim, Registration, Renumbering};
pub use change::Change;
pub use chore::Chore;
pub use hitch::Hitch;
pub use readings::{Query, Readings, Scope, SetAside};
