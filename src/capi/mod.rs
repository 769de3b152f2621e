//! Machines that Cluster API owns: they are replaced, never re-addressed in place.
//!
//! [`inventory`], [`plan`] and the goals are pure. [`Management`] reads and writes the management
//! cluster, and lets the one executor run a [`Campaign`].

mod action;
mod campaign;
pub(crate) mod changes;
mod goals;
pub mod inventory;
mod management;
mod obstacle;
pub mod plan;

pub use action::Action;
pub use campaign::{Campaign, Purpose, Step};
pub use goals::Trust;
pub use management::{CapiDriver, Management};
pub use obstacle::Obstacle;
