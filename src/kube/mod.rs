//! A thin Kubernetes client for objects of any kind: deadlines, paging and error classes.

mod client;
mod credentials;
mod discovery;
mod error;
mod object;
mod subresources;

pub use client::{Client, Filter, Resource, Write};
pub use credentials::Credentials;
pub use error::Error;
pub use object::{Id, Object};
pub use subresources::Token;

/// Where an API server listens, unless its config says otherwise.
pub const PORT: u16 = 6443;
