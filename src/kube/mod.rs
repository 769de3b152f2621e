//! A thin Kubernetes client for objects of any kind: deadlines, paging and error classes.

mod client;
mod error;
mod object;

pub use client::{Client, Filter, Resource, Write};
pub use error::Error;
pub use object::{Id, Object};
