//! Reading Kubernetes.

mod dial;
pub mod objects;
mod reader;

pub use dial::{Access, answering, any_of};
pub use reader::Reader;
