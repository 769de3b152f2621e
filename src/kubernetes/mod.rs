//! All that reip knows of Kubernetes: what it reads there, the steps that bring the cluster's
//! objects along, and the checks afterwards. It knows nothing of Talos.
//!
//! `facts`, `leftovers`, `desired`, `steps` and `goals` are pure. The others talk to an API server.

pub(crate) mod apply;
pub(crate) mod backups;
pub mod desired;
pub mod facts;
pub mod goals;
pub mod leftovers;
pub mod read;
pub mod scan;
pub mod steps;
pub(crate) mod verify;
