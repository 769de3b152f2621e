//! What stands between a step and its goal, and what the operator can do about it.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::wording::on;
use super::{ConfigStage, Machine, Servers, Task};
use crate::engine::{Cause, Failure, Obstacle as _};
use crate::kubernetes::steps::KubernetesObstacle;
use crate::model::{
    Etcd, Mark, MemberId, NodeName, Observation, View, Vlan, explained, fences, list,
};

explained! {
    /// The first group reads after "waiting for"; the second stands alone.
    #[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
    pub enum Obstacle: Cause {
        #[error("{node} to answer at {} ({error})", .at.iter().map(IpAddr::to_string).collect::<Vec<_>>().join(" or "))]
        #[fix(Other, "{}{}{}", bring_back(node, *is_survivor, others.as_deref()),
            if *is_worker && others.is_some() { LACKS_CERTIFICATE } else { "" },
            how_to_reach.as_ref().map_or(String::new(), |how| format!(" {how}")))]
        Silent {
            node: NodeName,
            at: BTreeSet<IpAddr>,
            error: String,
            is_survivor: bool,
            is_worker: bool,
            /// The other control planes that do not answer, or `None` if no node does.
            others: Option<Vec<NodeName>>,
            how_to_reach: Option<String>,
        },
        #[error("{node} to go down")]
        #[fix(Other, "Look at the console of {node}, and power-cycle it if it hangs. Then run `reip resume`.")]
        GoingDown { node: NodeName },
        #[error("{node} to take the address {address}")]
        #[fix(Other, "Check the link of {node} (`talosctl get addresses`) and any DHCP reservation. If cloud-init \
            gives the address, check it there, and power {node} off and on. Then run `reip resume`.")]
        Address { node: NodeName, address: IpAddr },
        #[error("{node} to give up the address {address}")]
        #[fix(Other, "Check the link of {node} (`talosctl get addresses`), then run `reip resume`.")]
        StillHeld { node: NodeName, address: IpAddr },
        #[error("{node} to synchronise its clock, without which etcd and the kubelet do not start")]
        #[fix(Other, "{node} cannot reach its NTP server: suspect the new gateway, DNS or NTP address. Fix the network \
            and run `reip resume`. If the mapping is wrong, correct it and run `reip resume MAPPING`, or go back with \
            `reip rollback`.")]
        Clock { node: NodeName },
        #[error("etcd on {node} to be healthy")]
        #[fix(Other if !silent.is_empty(), "There is no answer from {nodes}, which may have cost etcd its quorum. \
            Bring back the nodes that you can, and run `reip resume`. If one of two members is lost for good, keep it \
            switched off and run `reip resume{fences}`. If more are lost, run `reip rescue{fences}`, which goes on \
            with the remaining data, or go back to the snapshot with `reip restore{fences}`.", nodes = list(silent),
            fences = fences(silent))]
        #[fix(Other, "Talos says: {note:?}. Read `talosctl logs etcd` on {node} and check that the members reach each \
            other on port 2380, then run `reip resume`. If it has lost its quorum for good, `reip rescue --rebuild` \
            goes on with the data that is left.")]
        Unhealthy { node: NodeName, note: String, silent: Vec<NodeName> },
        #[error("{node} to catch up with etcd's log")]
        #[fix(Other, "Check that the members reach each other on port 2380, without NAT, then run `reip resume`.")]
        Behind { node: NodeName },
        #[error("etcd to list {node} at {} instead of {}", list(.wanted), list(.listed))]
        #[fix(Other, "Check that the members reach each other on port 2380, without NAT, then run `reip resume`.")]
        PeerUrl { node: NodeName, listed: BTreeSet<IpAddr>, wanted: BTreeSet<IpAddr> },
        #[error("{node} to find etcd and ask to join")]
        #[fix(Join, "Talos says: {note:?}. {node} looks for etcd on port 2379 of its cluster endpoint: make that lead \
            to a member, then run `reip resume`, which reboots {node} if it still does not ask.")]
        Joining { node: NodeName, note: String },
        #[error("learner {member} to become a voter")]
        #[fix(Learner, "Check that the members reach each other on port 2380, without NAT, then run `reip resume`. It \
            promotes the learner if port 2379 is open to this computer, and otherwise lets it join anew.")]
        Learner { member: MemberId },
        #[error("Kubernetes to answer ({error})")]
        #[fix(Other, "Every step before this one is done. Check that port 6443 of a control plane is open to this \
            computer and read the API server's log (`talosctl logs -k`), then run `reip resume`. No node reboots \
            undrained for want of an answer; `reip rollback --no-drain` goes back without draining.")]
        KubernetesSilent { error: String },
        #[error(transparent)]
        #[fix({ obstacle.explain().0 }, "{}", obstacle.advice())]
        Kubernetes(obstacle: Box<KubernetesObstacle>),

        #[error("another machine answers at {address}, where {node} should be")]
        #[fix(Other, "Switch off whatever holds {address}, or give it another address, then run `reip resume`.")]
        Stranger { node: NodeName, address: IpAddr },
        #[error("{node} has a config that reip did not make, running or staged")]
        #[fix(Other, "Going on would overwrite that change. Stop whatever applies configs, put back the config that \
            reip last sent (they are in the folder beside the state file) and run `reip resume`; or run \
            `reip rollback`.")]
        ConfigChanged { node: NodeName },
        #[error("{node} could not be reached at {via} while it tried {config}, so Talos has put the previous config \
            back")]
        #[fix(Other if let Some(vlan) = vlan, "{node} still works as before. Check that its switch port carries \
            traffic {}, and that this computer has a route to {via}. Then run `reip resume`, or go back with \
            `reip rollback`.", on(*vlan))]
        #[fix(Other if *config == ConfigStage::BothAddresses, "Give this computer a route to {via} and run \
            `reip resume`. If the machines must be carried to the new network, run `reip rollback` and start again \
            with --carry.")]
        #[fix(Other, "That config cuts this computer off: suspect its gateway or its firewall rules. Run `reip resume` \
            from a computer that it admits, or `reip rollback`.")]
        TryReverted { node: NodeName, config: ConfigStage, via: IpAddr, vlan: Option<Vlan> },
        #[error("{node} could not be reached while it tried the links of its patch, so Talos has put the previous \
            config back")]
        #[fix(Other, "No node has rebooted with its patch. Correct the switch and run `reip resume`; or correct the \
            patch and run `reip resume MAPPING`; or run `reip rollback`.")]
        LinksDead { node: NodeName },
        #[error("{servers} does not work on {node} with the new servers, so it has its previous config again")]
        #[fix(Other, "No other node has been given them. Bring the servers up and run `reip resume`; or run \
            `reip rollback` and correct the mapping.")]
        ServersDead { node: NodeName, servers: Servers },
        #[error("etcd has a voter, {member}, that is not one of the planned control planes")]
        #[fix(Other, "Run `reip resume`, which plans the rest from what the nodes hold now.")]
        UnknownVoter { member: MemberId },
        #[error("Talos does not manage to remove member {member}, whose node is switched off")]
        #[fix(Other, "Talos looks for etcd at the cluster endpoint, which may have been that node. Run `reip resume`, \
            which plans the rest with another endpoint.")]
        Unremovable { member: MemberId },
        #[error("etcd cannot list {node} at {address}, because it still lists member {member} there")]
        #[fix(Other, "Talos cannot correct this by itself. Open port 2379 of the control planes to this computer, so \
            that reip can, and then run `reip resume`.")]
        ListedForAnother { node: NodeName, address: IpAddr, member: MemberId },
        #[error("{node} is not a member of etcd, and its old etcd data could not be set aside")]
        #[fix(Other, "Nothing was erased, and etcd stays stopped on {node}. If it lacks an image, let it reach a \
            registry and run `reip resume`, or name an image that it has with `reip resume --set-aside-image IMAGE`. \
            As a last resort, copy off what you need from its /var (hostPath and local volumes) and run \
            `reip resume --allow-wipe`, which erases all of that.")]
        Stranded { node: NodeName },
        #[error("{node} serves another etcd cluster than the one that is being moved")]
        #[fix(Other, "reip will not choose between them. Run `reip rescue`, which first shows what each node holds.")]
        OtherCluster { node: NodeName },
        #[error("etcd on {node} has the data, but it still expects a member that has gone, so it has no quorum")]
        #[fix(Other, "This release of Talos cannot safely drop that member. Run `reip rescue`, which rebuilds etcd \
            from that node's own data, erases nothing, and finishes this run.")]
        QuorumLost { node: NodeName },
        #[error("another reip has taken over the cluster: {0}")]
        #[fix(Other, "This run changes nothing more. Run `reip status` on the computer where the other one runs.")]
        TakenOver(mark: Box<Mark>),
        #[error("{node} was to keep etcd's data, and has none any more")]
        #[fix(Other, "Run `reip resume`, which plans the rest from what the nodes hold now.")]
        Emptied { node: NodeName },
        #[error("{node} holds the data, so the run cannot go on without it")]
        #[fix(Other, "Run `reip restore --fenced {node}`.")]
        SurvivorFenced { node: NodeName },
        #[error("{node} was declared switched off, but it answers")]
        #[fix(Other, "Run `reip resume`, which plans the rest with {node}. To go on without it, switch it off and run \
            `reip resume --fenced {node}`.")]
        FencedButUp { node: NodeName },
        #[error("{node} could not start etcd from the snapshot: {note}")]
        #[fix(Other, "Read `talosctl dmesg` on {node}. Then run `reip restore` again, if need be with another \
            --snapshot.")]
        RecoveryFailed { node: NodeName, note: String },
        #[error("every node answers again, so the rest of the move can be planned")]
        #[fix(Other, "Run `reip resume`, which shows that plan and asks.")]
        RestUnplanned,
        #[error("{}", Task::sentence(.0))]
        #[fix(Task, "When that is done, run `reip resume`. On another computer it needs the talosconfig, the state \
            file and the folder beside it.")]
        Tasks(tasks: Vec<Task>),
        #[error("the state file lacks {stage} for {node}")]
        #[fix(Other, "This is a bug in reip. Run `reip rollback`.")]
        Unplanned { node: NodeName, stage: ConfigStage },
        #[error("the state file has steps for Kubernetes, and does not say what they are to achieve")]
        #[fix(Other, "This is a bug in reip. Run `reip rollback`.")]
        NoDesiredState,
    }
}

impl Obstacle {
    pub fn try_reverted(
        node: &NodeName,
        machine: &Machine,
        config: ConfigStage,
        via: IpAddr,
    ) -> Self {
        let vlan = machine.vlan.filter(|_| config == ConfigStage::BothAddresses);
        Self::TryReverted { node: node.clone(), config, via, vlan }
    }

    /// What the operator is asked to do by hand.
    pub fn tasks(&self) -> Vec<Task> {
        match self {
            Self::Tasks(tasks) => tasks.clone(),
            Self::Kubernetes(own) if let KubernetesObstacle::Sources { owners, .. } = &**own => {
                vec![Task::UpdateSources { owners: owners.clone() }]
            }
            _ => Vec::new(),
        }
    }

    /// A step looks only at the nodes that it needs. With all in view, it may show that another
    /// member can go on in the survivor's place.
    pub fn reconsider<'a>(&mut self, view: &View, members: impl Iterator<Item = &'a NodeName>) {
        let Self::Silent { node, is_survivor, others, .. } = self else { return };
        let etcds = || view.values().filter_map(Observation::live).map(|live| &live.etcd);
        *is_survivor &= !etcds().any(Etcd::may_be_voter);
        let silent = members
            .filter(|own| *own != node && view.get(*own).and_then(Observation::live).is_none());
        *others = etcds().next().map(|_| silent.cloned().collect());
    }
}

impl From<Obstacle> for Failure {
    fn from(obstacle: Obstacle) -> Self {
        let advice = obstacle.advice();
        Self::fatal(obstacle).advising(advice)
    }
}

const LACKS_CERTIFICATE: &str = " A worker that has booted with a dead cluster endpoint has no certificate for its API; \
    `reip rescue` gets it one.";

/// What to do about a node that does not answer, the mildest first.
fn bring_back(node: &NodeName, is_survivor: bool, others: Option<&[NodeName]>) -> String {
    let Some(others) = others else {
        return "No node answers, so suspect this computer's own connection first, and then the power. Fix that and \
                run `reip resume`."
            .into();
    };
    let verb = if is_survivor { "restore" } else { "resume" };
    let alone = format!(
        "Check that this computer has a route to {node} and that {node} is on and cabled, then run `reip resume`. \
         If it is lost, keep it off and run `reip {verb} --fenced {node}`."
    );
    if others.is_empty() {
        return alone;
    }
    let (names, fences) = (list(others), fences(others));
    format!(
        "{alone} There is no answer from {names} either. To go on without all of them, run \
         `reip {verb} --fenced {node}{fences}`."
    )
}
