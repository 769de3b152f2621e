//! What reip can know about a cluster, as plain data: the input of every decision.
//!
//! An [`Inventory`] is the full picture that planning needs, taken once. A [`View`] is the quick
//! look that the executor takes before and after each action.

mod ids;
mod inventory;
pub mod kubernetes;
mod leftovers;
mod mark;
mod ranges;
mod view;

pub use ids::{BootId, ClusterId, Digest, MemberId, NodeId, NodeName, Release, Version};
pub use inventory::{
    Address, Alarm, Cluster, Endpoints, Inventory, Lease, Missing, NoKubernetes, Node, Origin,
    Route, Sourced,
};
pub use leftovers::{BalancerPool, Hit, Leftovers, Monitor, Spot, Unread};
pub use mark::{Activity, Mark, Position};
pub use ranges::Ranges;
pub use view::{Etcd, Live, Member, RaftStatus, Service, Sight, Stage, View};

pub const TALOS_PORT: u16 = 50000;
pub const TRUSTD_PORT: u16 = 50001;
pub const ETCD_CLIENT_PORT: u16 = 2379;
pub const ETCD_PEER_PORT: u16 = 2380;
