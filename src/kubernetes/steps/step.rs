//! The steps that work on Kubernetes' objects.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::kubernetes::facts::Addon;
use crate::model::NodeName;

/// The name of the tag is part of the state file's format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "chore", rename_all = "kebab-case")]
pub enum KubernetesStep {
    /// A token from before the move is on disk, for verification to try afterwards.
    IssueToken,
    /// kube-proxy dials the new endpoint before the old one goes. Passed over if Kubernetes is down.
    FollowEndpoint,
    /// The add-on's objects have the final addresses, and its pods have read them.
    Update {
        addon: Addon,
    },
    /// Likewise, where the nodes will reboot anyway.
    Edit {
        addon: Addon,
    },
    /// The CNI announces each node at an address that it has.
    Announce,
    /// No pod on these nodes has a copy of their old resolvers.
    RenewResolvers {
        nodes: BTreeSet<NodeName>,
    },
    /// The node's API server and controller manager run with the new ranges.
    TakeUpRanges {
        node: NodeName,
    },
    /// Every Node has a share of the new pod range.
    RenumberNodes,
    /// No pod has an address of the old pod range.
    RenumberPods,
    /// New Services get their addresses from the new range alone.
    SwitchServiceRange,
    /// No Service has an address of the old range.
    RenumberServices,
    /// Every pod has started with the new addresses of the API and of cluster DNS.
    RestartPods,
    /// The default ServiceCIDR is back, and reip's own is gone.
    SettleServiceRange,
    /// Nothing is left cordoned or deleted by this run or an earlier one.
    Tidy,
    Verify,
    UpdateKubeconfig,
}

impl fmt::Display for KubernetesStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Update { addon } => {
                return write!(f, "update {addon}, and restart it if anything changed");
            }
            Self::Edit { addon } => return write!(f, "update {addon}"),
            Self::TakeUpRanges { node } => {
                return write!(f, "{node}: restart the control plane with the new ranges");
            }
            Self::IssueToken => "get a service-account token, to try it afterwards",
            Self::FollowEndpoint => "point kube-proxy at the new endpoint",
            Self::Announce => "restart the CNI agent where it announces an old address",
            Self::RenewResolvers { .. } => {
                "recreate the pods that copied the old resolvers, a few at a time"
            }
            Self::RenumberNodes => "recreate the Nodes with their labels, annotations and taints",
            Self::RenumberPods => "recreate any pod that is left in the old range",
            Self::SwitchServiceRange => "have new Services get addresses from the new range",
            Self::RenumberServices => "recreate the Services with their names and ports",
            Self::RestartPods => "recreate every pod",
            Self::SettleServiceRange => "hand the service range back to the API servers",
            Self::Tidy => "uncordon what reip has cordoned",
            Self::Verify => "verify Nodes, endpoints, certificates, tokens and ranges",
            Self::UpdateKubeconfig => "update the kubeconfig, keeping a backup",
        })
    }
}
