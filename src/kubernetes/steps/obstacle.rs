//! What a step waits for, and what the operator can do if it lasts.

use std::net::IpAddr;

use crate::engine::Cause;
use crate::kubernetes::facts::{Item, Kind};
use crate::model::{Id, NodeName, explained, list};

const GOES_ON: &str =
    "Find out why (`kubectl describe`). `reip resume` goes on without waiting for it.";
const SLOW_MANAGER: &str = "After a crash, the controller manager may take five minutes to start again. Read its log \
    (`talosctl logs -k`), then run `reip resume`.";

explained! {
    /// Each reads after "waiting for", but for the operator's turns at the end.
    #[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
    pub enum KubernetesObstacle: Cause {
        #[error("permission to evict {pod} ({refusal})")]
        #[fix(Other, "Make room for the pod elsewhere, relax its disruption budget or delete it yourself, then run \
            `reip resume`. To go back without evicting it, run `reip rollback --no-drain`.")]
        Budget { pod: Item, refusal: String },
        #[error("{budget} to have {needed} ready pods on other nodes than {node}")]
        #[fix(Other, "Find out why they are not (`kubectl describe`), or relax the budget, then run `reip resume`. To \
            go back without waiting, run `reip rollback --no-drain`.")]
        Reserve { budget: Box<Id>, needed: usize, node: Item },
        #[error("{node} to report, or to be marked as not Ready")]
        #[fix(Other, "{SLOW_MANAGER}")]
        Unheard { node: Item },
        #[error("{pod} to be ready again")]
        #[fix(Component, "Find out why it is not (`kubectl describe`). `reip resume` goes on without it, as far as \
            the disruption budgets allow.")]
        NotBack { pod: Item },
        #[error("{workload}, which may serve an admission webhook, to have all its pods ready")]
        #[fix(Other, "No application starts before it does. Repair it, or scale it down and delete the webhook's \
            configuration, then run `reip resume`.")]
        WebhookDown { workload: Id },
        #[error("the load balancer to move {service} to {}", list(.to))]
        #[fix(Other, "Its events say why it does not (`kubectl describe`). Another Service may have that address. Fix \
            that and run `reip resume`, or go back with `reip rollback`.")]
        Unmoved { service: Item, to: Vec<IpAddr> },
        #[error("{owner} to sync")]
        #[fix(Other, "Its status says why it does not (`kubectl describe`). Fix that, or suspend it yourself (`flux suspend`), then run \
            `reip resume`.")]
        Syncing { owner: Id },
        #[error("{object} to be deleted")]
        #[fix(Other, "Look at the finalizers of {object} and, for a pod, at its node. Once it is gone, run \
            `reip resume`. What reip recreates is saved in the folder beside the state file.")]
        Deleting { object: Item },
        #[error("the other replicas to be ready before {pod} is stopped")]
        #[fix(Replacement, "Find out why they are not (`kubectl describe`). `reip resume` goes on without waiting for \
            them.")]
        Replacement { pod: Item },
        #[error("{pod}, which mounts a volume, to stop")]
        #[fix(Other, "Storage is still running. The pod's controller starts it in spite of the cordon, so scale that \
            down until the move is over, and run `reip resume`.")]
        Writing { pod: Item },
        #[error("{node} to unmount its volumes")]
        #[fix(Component, "{GOES_ON}")]
        Mounted { node: Item },
        #[error("{workload} to have all its pods ready")]
        #[fix(Component, "{GOES_ON}")]
        Incomplete { workload: Id },
        #[error("the load balancer to give {service} its address")]
        #[fix(Component, "{GOES_ON}")]
        Unbalanced { service: Item },
        #[error("{node} to be Ready")]
        #[fix(Component, "Read `talosctl logs kubelet` on that node, then run `reip resume`.")]
        NotReady { node: Item },
        #[error("the CNI to list {node} at its new address")]
        #[fix(Component, "Read the log of the CNI's pod on that node, then run `reip resume`.")]
        Misannounced { node: Item },
        #[error("the API server and the controller manager of {node} to run with the new ranges")]
        #[fix(Component, "Read `talosctl logs kubelet` and `talosctl get staticpodstatus` on {node}, then run \
            `reip resume`.")]
        OldFlags { node: NodeName },
        #[error("the controller manager to give {node} a share of the pod range")]
        #[fix(Other, "{SLOW_MANAGER}")]
        Unallotted { node: Item },
        #[error("{range} to be ready")]
        #[fix(Other, "{SLOW_MANAGER}")]
        RangeNotReady { range: Item },
        #[error("the API servers to create the {0} `kubernetes` again")]
        #[fix(Other, "Read the log of an API server (`talosctl logs -k`), then run `reip resume`.")]
        Absent(kind: Kind),
        #[error("this check to pass: {claim} ({detail})")]
        #[fix(Other, "The nodes and etcd have their final addresses. `reip verify` shows every check. Fix the cause \
            and run `reip resume`, or go back with `reip rollback`.")]
        Untrue { claim: &'static str, detail: String },

        #[error("{}update the sources of {}", undone_by_a_sync(.undone), list(.owners))]
        #[fix(Task if *is_back, "They stay suspended until then. If you have pushed the move's changes, revert them \
            (`git revert`) and push. Then run `reip resume`.")]
        #[fix(Task, "They stay suspended until then. In each repository, run `reip rewrite MAPPING . --in-place`, \
            `git add -A`, `git commit` and `git push`. Then run `reip resume`.")]
        Sources { owners: Vec<Id>, undone: Vec<Id>, is_back: bool },
        #[error("the source of {owner} would still undo this run")]
        #[fix(Task, "Push the change, and let it be fetched (`flux reconcile source`, or Refresh in Argo CD). If the \
            addresses come from elsewhere, change them there and turn its sync back on yourself. Then run \
            `reip resume`.")]
        OldSource { owner: Id },
    }
}

fn undone_by_a_sync(objects: &[Id]) -> String {
    match objects {
        [] => String::new(),
        _ => format!(
            "a sync has undone the change to {}, and reip has made it again; ",
            list(objects)
        ),
    }
}
