//! A thin Kubernetes client for objects of any kind: deadlines, paging and error classes.

mod client;
mod credentials;
mod discovery;
mod error;
mod subresources;

pub use client::{Client, Filter, Resource, Write};
pub use credentials::Credentials;
pub use error::Error;
pub use subresources::Token;

/// Where an API server listens, unless its config says otherwise.
pub const PORT: u16 = 6443;
