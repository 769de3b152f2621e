//! Why a step is not done, and what the operator can do about it.

use std::net::IpAddr;

use super::inventory::Unsettled;
use crate::clients::kube;
use crate::engine::{self, Cause};
use crate::model::{Advice, Id, RESUME, ROLLBACK, advice};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    // What is waited for.
    #[error("the management cluster ({0})")]
    Unreachable(kube::Error),
    #[error("{0} to disappear")]
    Lingering(Id),
    #[error("the Proxmox provider to bring {pool} in line with {cluster}")]
    Underived { pool: Id, cluster: Id },
    #[error("{user} to let go of {object}")]
    InUse { object: Id, user: Id },
    #[error("{owner} to be healthy: {why}")]
    Unsettled { owner: Id, why: Unsettled },
    #[error("{owner} to replace machine {machine}")]
    Unreplaced { owner: Id, machine: String },
    #[error("{pool}, which is exhausted, to have an address for {machine}")]
    Exhausted { pool: Id, machine: Id },
    #[error("{0} to get a node, without which its control plane removes no machine")]
    Nodeless(Id),
    #[error("an event that says the subnet of {0} was updated")]
    NoEvent(Id),

    // What stops a run.
    #[error("the management cluster refuses: {0}")]
    Refused(kube::Error),
    #[error("{0} no longer exists")]
    Missing(Id),
    #[error("{0} was paused by someone else")]
    Paused(Id),
    #[error("{0} has come under a ClusterClass, which would revert the change")]
    Generated(Id),
    #[error("{0} is not what the plan expects: someone else has made or changed it")]
    Altered(Id),
    #[error("the new {machine} has {address}, an address that was to be given up")]
    Strayed { machine: Id, address: IpAddr },
    #[error("{0} must be replaced, and its control plane sees no reason to")]
    Overlooked(Id),
    #[error("the provider could not update the subnet of {object}: {message}")]
    SubnetFailed { object: Id, message: String },
    #[error("nothing shows that the subnet of {cluster} has the DNS servers")]
    Unconfirmed { cluster: Id },
}

impl engine::Obstacle for Obstacle {
    fn explain(&self) -> (Cause, Advice) {
        let is_provider =
            matches!(self, Self::NoEvent(_) | Self::SubnetFailed { .. } | Self::Unconfirmed { .. });
        let cause = if is_provider { Cause::Provider } else { Cause::Other };
        let caused = |advice| (cause, advice);
        let fix: String = match self {
            Self::Unreachable(_) => "Check the way to the management cluster".into(),
            Self::Refused(_) => "Check the kubeconfig's credentials and their role".into(),
            Self::Lingering(id) => format!("See which finalizer holds {id}"),
            Self::Underived { .. } => "Read the Proxmox provider's log".into(),
            Self::InUse { user, .. } => format!("Replace or remove {user}"),
            Self::Unsettled { owner, .. } | Self::Unreplaced { owner, .. } => format!(
                "Cluster API goes on trying. Find the cause with `clusterctl describe cluster` in namespace {} and fix it",
                owner.namespace.as_deref().unwrap_or_default()
            ),
            Self::Exhausted { pool, .. } => {
                format!("Free an address of {pool}: find what has claimed them since the plan was made")
            }
            Self::Nodeless(machine) => {
                let (namespace, name) = (machine.namespace.as_deref().unwrap_or_default(), &machine.name);
                return caused(advice!("It is to be replaced anyway. Run `kubectl delete machine -n {namespace} {name}`, then {}.", RESUME));
            }
            Self::Generated(id) => format!("Take {id} out of the ClusterClass"),
            Self::NoEvent(_) => "Read the OpenStack provider's log".into(),
            Self::SubnetFailed { .. } => {
                "No machine has been given the change. Fix the cause; the provider retries by itself".into()
            }
            Self::Missing(id) | Self::Altered(id) => format!("Put {id} back as it was, and suspend any GitOps tool that manages it"),
            Self::Paused(id) => format!("Find out why, and unpause {id}"),
            Self::Strayed { machine, .. } => {
                format!("Find out who changed the pool or ignored the template, and delete {machine}")
            }
            Self::Overlooked(machine) => format!("Delete {machine} once etcd is healthy"),
            Self::Unconfirmed { cluster } => {
                return caused(advice!(
                    "Machines made now could get the wrong servers. Look with `openstack subnet show`, and if the \
                     servers are there run {}.",
                    RESUME.with("--dns-confirmed").with(cluster.path())
                ));
            }
        };
        caused(advice!("{fix}, then run {}; or go back with {}.", RESUME, ROLLBACK))
    }
}
