//! Thin clients. Every call has a deadline, and each client sorts its errors in one place.

pub mod etcd;
pub mod kube;
pub mod talos;
