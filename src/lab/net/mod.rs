//! The lab's real network: namespaces, the wires between them, and the routers on those.

mod claims;
mod filter;
pub mod gateway;
mod namespace;
mod stack;
mod switch;

pub use claims::{Claim, Claims, Clash};
pub use filter::Barrier;
pub use namespace::Namespace;
pub use stack::{Device, Route, Stack};
pub use switch::{Port, Switch};
