//! What a step waits for, and what the operator can do if it lasts.

use crate::engine::Cause;
use crate::kubernetes::facts::{Item, Kind};
use crate::model::{Advice, Id, NodeName, RESUME, ROLLBACK, advice};

/// Each reads after "waiting for".
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum KubernetesObstacle {
    #[error("permission to evict {pod} ({refusal})")]
    Budget { pod: Item, refusal: String },
    #[error("{object} to be deleted")]
    Deleting { object: Item },
    #[error("the other replicas to be ready before {pod} is stopped")]
    Replacement { pod: Item },
    #[error("{pod}, which mounts a volume, to stop")]
    Writing { pod: Item },
    #[error("{node} to unmount its volumes")]
    Mounted { node: Item },
    #[error("{workload} to have all its pods ready")]
    Incomplete { workload: Id },
    #[error("the load balancer to give {service} its address")]
    Unbalanced { service: Item },
    #[error("{node} to be Ready")]
    NotReady { node: Item },
    #[error("the CNI to list {node} at its new address")]
    Misannounced { node: Item },
    #[error("the API server and the controller manager of {node} to run with the new ranges")]
    OldFlags { node: NodeName },
    #[error("the controller manager to give {node} a share of the pod range")]
    Unallotted { node: Item },
    #[error("{range} to be ready")]
    RangeNotReady { range: Item },
    #[error("the API servers to create the {0} `kubernetes` again")]
    Absent(Kind),
    #[error("this check to pass: {claim} ({detail})")]
    Untrue { claim: &'static str, detail: String },
}

impl KubernetesObstacle {
    pub fn explain(&self) -> (Cause, Advice) {
        let [replacement, component, other] = [Cause::Replacement, Cause::Component, Cause::Other]
            .map(|cause| move |advice: Advice| (cause, advice));
        let then_resume = |fix: &str| advice!("{fix}, then run {}.", RESUME);
        match self {
            Self::Budget { .. } => other(advice!(
                "Make room for the pod elsewhere, relax its disruption budget or delete it yourself, \
                 then run {}. To go back without evicting it, run {}.",
                RESUME,
                ROLLBACK.with("--no-drain")
            )),
            Self::Deleting { object } => other(advice!(
                "Look at the finalizers of {object} and, for a pod, at its node. Once it is gone, run {}. \
                 What reip recreates is saved in the folder beside the state file.",
                RESUME
            )),
            Self::Replacement { .. } => replacement(advice!(
                "Find out why they are not (`kubectl describe`). {} goes on without waiting for them.",
                RESUME
            )),
            Self::Writing { .. } => other(advice!(
                "Storage is still running. The pod's controller starts it in spite of the cordon, so scale that \
                 down until the move is over, and run {}.",
                RESUME
            )),
            Self::Mounted { .. } | Self::Incomplete { .. } | Self::Unbalanced { .. } => {
                component(advice!(
                    "Find out why (`kubectl describe`). {} goes on without waiting for it.",
                    RESUME
                ))
            }
            Self::NotReady { .. } => {
                component(then_resume("Read `talosctl logs kubelet` on that node"))
            }
            Self::Misannounced { .. } => {
                component(then_resume("Read the log of the CNI's pod on that node"))
            }
            Self::OldFlags { node } => component(then_resume(&format!(
                "Read `talosctl logs kubelet` and `talosctl get staticpodstatus` on {node}"
            ))),
            Self::Unallotted { .. } | Self::RangeNotReady { .. } => other(then_resume(
                "After a crash, the controller manager may take five minutes to start again. \
                 Read its log (`talosctl logs -k`)",
            )),
            Self::Absent(_) => {
                other(then_resume("Read the log of an API server (`talosctl logs -k`)"))
            }
            Self::Untrue { .. } => other(advice!(
                "The nodes and etcd have their final addresses. `reip verify` shows every check. Fix \
                 the cause and run {}, or go back with {}.",
                RESUME,
                ROLLBACK
            )),
        }
    }
}
