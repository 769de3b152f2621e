//! Reading a cluster: the I/O behind an inventory and a view.

mod dial;
mod discover;
mod fleet;
pub mod kubernetes;
pub mod mark;
mod node;
mod salvage;
mod session;

pub use dial::answering;
pub use discover::{Seeds, Survey, SurveyError, survey};
pub use fleet::Fleet;
pub use salvage::{Copies, Download, DownloadError, Source};
pub use session::{Configs, Session};
