//! The readers of the database and the log against files that a real etcd wrote.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod bumping;
mod comparing;
mod dates;
mod etcd;
mod holding;
mod log;
mod reading;
