//! What a chore waits for, and what the operator can do if it lasts.

use crate::cluster::NodeName;
use crate::cluster::kubernetes::{Item, Kind};
use crate::job::Cause;

/// Each reads after "waiting for".
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Hitch {
    #[error("leave to evict {pod} ({refusal})")]
    Budget { pod: Item, refusal: String },
    #[error("{object} to go")]
    Deleting { object: Item },
    #[error("the other pods of its controller to be ready, before {pod} is stopped")]
    Replacement { pod: Item },
    #[error("{node} to be Ready")]
    NotReady { node: Item },
    #[error("the CNI to announce {node} at an address that it has")]
    Misannounced { node: Item },
    #[error("the API server and the controller manager of {node} to run with the new ranges")]
    OldFlags { node: NodeName },
    #[error("the controller manager to give {node} a share of the pod range")]
    Unallotted { node: Item },
    #[error("{range} to be ready")]
    RangeNotReady { range: Item },
    #[error("the API servers to create the {0} `kubernetes` again")]
    Absent(Kind),
    #[error("it to be true that {claim} ({detail})")]
    Untrue { claim: &'static str, detail: String },
}

impl Hitch {
    pub fn cause(&self) -> Cause {
        match self {
            Self::Replacement { .. } => Cause::Replacement,
            Self::NotReady { .. } | Self::Misannounced { .. } | Self::OldFlags { .. } => {
                Cause::Component
            }
            Self::Budget { .. }
            | Self::Deleting { .. }
            | Self::Unallotted { .. }
            | Self::RangeNotReady { .. }
            | Self::Absent(_)
            | Self::Untrue { .. } => Cause::Other,
        }
    }

    pub fn advice(&self) -> String {
        match self {
            Self::Budget { .. } => "Make room for the pod elsewhere, relax its disruption budget or delete it yourself, \
                 then run `reip resume`. To go back without evicting it, run `reip rollback --no-drain`."
                .into(),
            Self::Deleting { object } => format!(
                "Look at the finalizers of {object} and, for a pod, at its node. Once it is gone, run `reip resume`. \
                 What reip recreates is saved in the folder beside the state file."
            ),
            Self::Replacement { .. } => {
                "Find out why they are not (`kubectl describe`). `reip resume` goes on without waiting for them.".into()
            }
            Self::NotReady { .. } => "Read `talosctl logs kubelet` on that node, then run `reip resume`.".into(),
            Self::Misannounced { .. } => "Read the log of the CNI's pod on that node, then run `reip resume`.".into(),
            Self::OldFlags { node } => {
                format!("Read `talosctl logs kubelet` and `talosctl get staticpodstatus` on {node}, then run `reip resume`.")
            }
            Self::Unallotted { .. } | Self::RangeNotReady { .. } => "After a crash, the controller manager may take five \
                 minutes to start again. Read its log (`talosctl logs -k`), then run `reip resume`."
                .into(),
            Self::Absent(_) => "Read the log of an API server (`talosctl logs -k`), then run `reip resume`.".into(),
            Self::Untrue { .. } => "The nodes and etcd have their final addresses. `reip verify` shows every check. Mend \
                 the cause and run `reip resume`, or go back with `reip rollback`."
                .into(),
        }
    }
}
