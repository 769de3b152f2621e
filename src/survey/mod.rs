//! Reading a cluster: the I/O behind an inventory and a view.

mod dial;
mod discover;
mod fleet;
pub mod kubernetes;
mod node;
mod salvage;
mod session;

pub use dial::answering;
pub use discover::{Seeds, Survey, SurveyError, survey};
pub use fleet::Fleet;
pub use salvage::{Download, DownloadError, Source};
pub use session::Session;
