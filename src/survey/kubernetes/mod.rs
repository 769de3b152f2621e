//! Reading Kubernetes, with credentials that Talos gives out.

mod dial;
mod lookout;
pub mod objects;
mod reader;
mod webhooks;

pub(super) use dial::through;
pub use dial::{answering, connect};
pub use lookout::{Access, Lookout};
pub use reader::Reader;
