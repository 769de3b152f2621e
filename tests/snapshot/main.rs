//! The database reader against files that a real etcd wrote.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod comparing;
mod etcd;
mod reading;
