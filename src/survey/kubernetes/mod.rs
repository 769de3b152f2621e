//! Reading Kubernetes, with credentials that Talos gives out.

mod dial;

pub use dial::connect;
