//! The lab's real network: namespaces, the wires between them, and the routers on those.

pub mod gateway;
mod namespace;
mod stack;
mod switch;

pub use namespace::Namespace;
pub use stack::{Device, Route, Stack};
pub use switch::{Mac, Port, Switch};
