//! A thin Kubernetes client for objects of any kind: deadlines, paging and error classes.

mod client;
mod credentials;
mod discovery;
mod error;
mod object;

pub use client::{Client, Filter, Resource, Write};
pub use credentials::Credentials;
pub use error::Error;
pub use object::{Id, Object};
