//! Reading a cluster: the I/O behind an inventory and a view.

mod api_servers;
mod control_planes;
mod copies;
mod dial;
mod discover;
mod download;
mod endpoint;
mod fences;
mod fleet;
pub mod mark;
mod node;
mod session;
mod subnet;

pub use api_servers::{connect_to_kubernetes, dial_endpoint};
pub use control_planes::ControlPlanes;
pub use copies::{Copies, Holder, holds, lacks, newest_log};
pub use dial::{answering, recognised};
pub use discover::{InspectError, Inspection, Seeds, inspect};
pub use download::{Download, DownloadError, Source};
pub use endpoint::resolve;
pub use fences::returned;
pub use fleet::Fleet;
pub use session::{Configs, Session};
pub use subnet::{Subnet, SubnetError};
