//! Why a step is not done, and what the operator can do about it.

use std::net::IpAddr;

use super::inventory::Unsettled;
use crate::clients::kube;
use crate::engine::Cause;
use crate::model::{Id, explained};

const RESUME_OR_GO_BACK: &str = "then run `reip resume`; or go back with `reip rollback`";

explained! {
    #[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
    pub enum Obstacle: Cause {
        // What is waited for.
        #[error("the management cluster ({0})")]
        #[fix(Other, "Check the way to the management cluster, {RESUME_OR_GO_BACK}.")]
        Unreachable(error: kube::Error),
        #[error("{0} to disappear")]
        #[fix(Other, "See which finalizer holds {id}, {RESUME_OR_GO_BACK}.")]
        Lingering(id: Id),
        #[error("the Proxmox provider to bring {pool} in line with {cluster}")]
        #[fix(Other, "Read the Proxmox provider's log, {RESUME_OR_GO_BACK}.")]
        Underived { pool: Id, cluster: Id },
        #[error("{user} to let go of {object}")]
        #[fix(Other, "Replace or remove {user}, {RESUME_OR_GO_BACK}.")]
        InUse { object: Id, user: Id },
        #[error("{owner} to be healthy: {why}")]
        #[fix(Other, "{}, {RESUME_OR_GO_BACK}.", find_the_cause(owner))]
        Unsettled { owner: Id, why: Unsettled },
        #[error("{owner} to replace machine {machine}")]
        #[fix(Other, "{}, {RESUME_OR_GO_BACK}.", find_the_cause(owner))]
        Unreplaced { owner: Id, machine: String },
        #[error("{pool}, which is exhausted, to have an address for {machine}")]
        #[fix(Other, "Free an address of {pool}: find what has claimed them since the plan was made, \
            {RESUME_OR_GO_BACK}.")]
        Exhausted { pool: Id, machine: Id },
        #[error("{0} to get a node, without which its control plane removes no machine")]
        #[fix(Other, "It is to be replaced anyway. Run `kubectl delete machine -n {} {}`, then `reip resume`.",
            machine.namespace.as_deref().unwrap_or_default(), machine.name)]
        Nodeless(machine: Id),
        #[error("an event that says the subnet of {0} was updated")]
        #[fix(Provider, "Read the OpenStack provider's log, {RESUME_OR_GO_BACK}.")]
        NoEvent(cluster: Id),

        // What stops a run.
        #[error("the management cluster refuses: {0}")]
        #[fix(Other, "Check the kubeconfig's credentials and their role, {RESUME_OR_GO_BACK}.")]
        Refused(error: kube::Error),
        #[error("{0} no longer exists")]
        #[fix(Other, "Put {id} back as it was, and suspend any GitOps tool that manages it, {RESUME_OR_GO_BACK}.")]
        Missing(id: Id),
        #[error("{0} was paused by someone else")]
        #[fix(Other, "Find out why, and unpause {id}, {RESUME_OR_GO_BACK}.")]
        Paused(id: Id),
        #[error("{0} has come under a ClusterClass, which would revert the change")]
        #[fix(Other, "Take {id} out of the ClusterClass, {RESUME_OR_GO_BACK}.")]
        Generated(id: Id),
        #[error("{0} is not what the plan expects: someone else has made or changed it")]
        #[fix(Other, "Put {id} back as it was, and suspend any GitOps tool that manages it, {RESUME_OR_GO_BACK}.")]
        Altered(id: Id),
        #[error("the new {machine} has {address}, an address that was to be given up")]
        #[fix(Other, "Find out who changed the pool or ignored the template, and delete {machine}, \
            {RESUME_OR_GO_BACK}.")]
        Strayed { machine: Id, address: IpAddr },
        #[error("{0} must be replaced, and its control plane sees no reason to")]
        #[fix(Other, "Delete {machine} once etcd is healthy, {RESUME_OR_GO_BACK}.")]
        Overlooked(machine: Id),
        #[error("the provider could not update the subnet of {object}: {message}")]
        #[fix(Provider, "No machine has been given the change. Fix the cause; the provider retries by itself, \
            {RESUME_OR_GO_BACK}.")]
        SubnetFailed { object: Id, message: String },
        #[error("nothing shows that the subnet of {cluster} has the DNS servers")]
        #[fix(Provider, "Machines made now could get the wrong servers. Look with `openstack subnet show`, and if the \
            servers are there run `reip resume --dns-confirmed {}`.", cluster.path())]
        Unconfirmed { cluster: Id },
    }
}

fn find_the_cause(owner: &Id) -> String {
    format!(
        "Cluster API goes on trying. Find the cause with `clusterctl describe cluster` in namespace {} and fix it",
        owner.namespace.as_deref().unwrap_or_default()
    )
}
