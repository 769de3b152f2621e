//! What Kubernetes holds that a mapping bears on, and that no step of a move changes.

use std::fmt;
use std::net::IpAddr;

use derive_more::Display;
use serde::Serialize;

use crate::mapping::Mapping;
use crate::mapping::search::Leftover;
use crate::model::{Id, Ranges};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Leftovers {
    /// The first [`Self::KEPT`] of `total`.
    pub hits: Vec<Hit>,
    pub total: usize,
    pub pools: Vec<BalancerPool>,
    pub monitors: Vec<Monitor>,
    /// Unless this is empty, any of the above may be incomplete.
    pub unread: Vec<Unread>,
}

/// An old address in an object. Of a Secret, only the name is told.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Hit {
    pub api_version: String,
    #[serde(flatten)]
    pub object: Id,
    #[serde(flatten)]
    pub spot: Option<Spot>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Spot {
    /// Such as `spec.addresses[0]`.
    pub field: String,
    /// From 1, in a value of several lines.
    pub line: Option<u64>,
    #[serde(flatten)]
    pub leftover: Leftover,
}

/// Addresses that a load balancer gives to Services, and then answers for on the nodes' network.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Display)]
#[display("{object} ({ranges})")]
pub struct BalancerPool {
    pub object: Id,
    pub ranges: Ranges,
}

/// A Ceph monitor that Rook knows of. Its address is its identity.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Display)]
#[display("{namespace}/{} at {address}", name.escape_debug())]
pub struct Monitor {
    pub namespace: String,
    pub name: String,
    pub address: IpAddr,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Display)]
#[display("cannot read {what}: {why}")]
pub struct Unread {
    /// A kind as kubectl names it, an API version, or words for many.
    pub what: String,
    pub why: String,
}

impl Leftovers {
    pub const KEPT: usize = 20;

    pub fn add(&mut self, hit: Hit) {
        self.total += 1;
        if self.hits.len() < Self::KEPT {
            self.hits.push(hit);
        }
    }

    pub fn pool_holding(&self, address: IpAddr) -> Option<&BalancerPool> {
        self.pools.iter().find(|pool| pool.ranges.contains(address))
    }

    /// The monitors whose address the mapping changes, or has no room for.
    pub fn moving_monitors(&self, mapping: &Mapping) -> impl Iterator<Item = &Monitor> {
        self.monitors.iter().filter(|Monitor { address, .. }| {
            mapping.address(*address).is_some() || mapping.does_not_fit(*address).is_some()
        })
    }
}

impl fmt::Display for Hit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Some kinds take any name at all.
        write!(f, "{}: ", self.object.to_string().replace(char::is_control, "?"))?;
        match &self.spot {
            None => write!(f, "holds an old address"),
            Some(Spot { field, line: None, leftover }) => write!(f, "{field}: {leftover}"),
            Some(Spot { field, line: Some(line), leftover }) => {
                write!(f, "{field}:{line}: {leftover}")
            }
        }
    }
}
