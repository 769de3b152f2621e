//! Reading Kubernetes.

mod dial;
pub mod objects;
mod reader;
mod webhooks;

pub use dial::{Access, answering, any_of};
pub use reader::Reader;
