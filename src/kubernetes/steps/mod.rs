//! The steps that work on Kubernetes' objects, what they ask, and what they change.

pub mod addon;
mod change;
pub mod copy;
mod obstacle;
mod readings;
mod step;

pub use change::Change;
pub use obstacle::KubernetesObstacle;
pub use readings::{Query, Readings, Scope, SetAside};
pub use step::KubernetesStep;
