//! What reip relies on. Each comment is the sentence that is printed.

use clap::ValueEnum;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Fact {
    /// An etcd member's name is its node's hostname
    MemberIsNamedAfterHost,
    /// A snapshot is etcd's database, followed by its SHA-256
    SnapshotHasChecksum,
    /// etcd's database file can be read through the Talos API, and has no checksum
    DatabaseCanBeRead,
    /// Without advertisedSubnets and listenSubnets, the etcd process listens on all addresses
    EtcdListensEverywhere,
    /// The certificate in EtcdSecrets opens etcd's port 2379
    AdminCertificateWorks,
    /// The cluster endpoint is among the addresses at which a node looks for etcd
    EndpointIsListed,
    /// A node's ARP table can be read, and has the other members
    ArpTableCanBeRead,
    /// Talos refuses to restart the service etcd
    EtcdCannotBeRestarted,
    /// Bootstrap is refused on a node that has etcd data
    BootstrapNeedsEmptyFolder,
    /// Removing a member that does not exist fails with "member not found"
    UnknownMemberIsNotFound,
    /// Forfeiting leadership on a follower changes nothing
    FollowerForfeitsNothing,
    /// Forfeiting leadership on the leader makes another member the leader
    LeaderHandsOver,
    /// A dry run changes neither the running config nor that of the next boot
    DryRunChangesNothing,
    /// A staged config is saved for the next boot, and is not in force
    StagedIsNotInForce,
    /// A tried config is in force and not saved, and is undone after its timeout
    TryRunsOut,
    /// Applying a tried config again keeps it
    ApplyConfirmsTry,
    /// A dry run during a try leaves the tried config in force, and not saved
    DryRunCancelsUndo,
    /// Before Talos 1.14, a change to machine.env is refused without a reboot
    EnvNeedsReboot,
    /// Without advertisedSubnets, etcd's peer URL follows a new, lower address at once
    LowestAddressIsAdvertised,
    /// With advertisedSubnets, the peer URL is the address that matches
    AdvertisedSubnetsDecide,
    /// A running etcd keeps its listeners when the config names others
    ListenersNeedReboot,
    /// A running member keeps its peer URL when advertisedSubnets matches nothing
    NoMatchKeepsUrl,
    /// A reboot changes the boot ID, and puts the staged config in force
    RebootTakesStagedConfig,
    /// A user key in META outlasts a reboot
    MetaOutlastsReboot,
    /// A member with data comes back from a reboot with the same ID
    MemberOutlastsReboot,
    /// Leave takes the node's member out of etcd
    LeaveRemovesMember,
    /// Leave deletes the node's etcd data
    LeaveDeletesData,
    /// A node that has left does not join again by itself
    NoJoinBeforeReboot,
    /// A node that boots with nothing to advertise answers, and does not start etcd
    NoAddressHoldsEtcd,
    /// Given an address to advertise, such a node becomes a voter with a new ID, without a reboot
    ApplyMakesItJoin,
    /// A node that has left joins again when it reboots
    RebootMakesItJoin,
    /// A member that is removed by ID keeps its data, and does not serve
    RemovalKeepsData,
    /// While etcd is held, a container can move its data to another folder
    ContainerMovesData,
    /// A node whose etcd volume is wiped keeps its identity and config, and joins again
    WipeMakesItJoin,
    /// Bootstrap on a node that has left starts a second cluster
    BootstrapStartsSecondCluster,
    /// A member without quorum does not list the members
    MemberListNeedsQuorum,
    /// A member that has lost its quorum still gives its status and a snapshot
    SnapshotNeedsNoQuorum,
    /// With force-new-cluster, a member starts alone, and keeps its ID and its keys
    ForceKeepsMember,
    /// The only member cannot leave
    LastMemberCannotLeave,
    /// Bootstrap from an uploaded snapshot gives one member with the snapshot's keys
    RecoverRestoresSnapshot,
}

/// In the order in which they run, which is that of the harm that they do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Experiment {
    Look,
    Refusals,
    Leadership,
    Modes,
    Addresses,
    Reboot,
    Leave,
    Rejoin,
    Removal,
    SecondCluster,
    NoQuorum,
    Restore,
}

impl Fact {
    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
    }

    pub fn says(self) -> String {
        self.to_possible_value()
            .and_then(|value| Some(format!("{}.", value.get_help()?)))
            .unwrap_or_default()
    }

    pub(super) fn experiment(self) -> Experiment {
        use Fact::*;
        match self {
            MemberIsNamedAfterHost
            | SnapshotHasChecksum
            | DatabaseCanBeRead
            | EtcdListensEverywhere
            | AdminCertificateWorks
            | EndpointIsListed
            | ArpTableCanBeRead => Experiment::Look,
            EtcdCannotBeRestarted | BootstrapNeedsEmptyFolder | UnknownMemberIsNotFound => {
                Experiment::Refusals
            }
            FollowerForfeitsNothing | LeaderHandsOver => Experiment::Leadership,
            DryRunChangesNothing | StagedIsNotInForce | TryRunsOut | ApplyConfirmsTry
            | DryRunCancelsUndo | EnvNeedsReboot => Experiment::Modes,
            LowestAddressIsAdvertised
            | AdvertisedSubnetsDecide
            | ListenersNeedReboot
            | NoMatchKeepsUrl => Experiment::Addresses,
            RebootTakesStagedConfig | MetaOutlastsReboot | MemberOutlastsReboot => {
                Experiment::Reboot
            }
            LeaveRemovesMember | LeaveDeletesData | NoJoinBeforeReboot | NoAddressHoldsEtcd
            | ApplyMakesItJoin => Experiment::Leave,
            RebootMakesItJoin => Experiment::Rejoin,
            RemovalKeepsData | ContainerMovesData | WipeMakesItJoin => Experiment::Removal,
            BootstrapStartsSecondCluster => Experiment::SecondCluster,
            MemberListNeedsQuorum | SnapshotNeedsNoQuorum | ForceKeepsMember => {
                Experiment::NoQuorum
            }
            LastMemberCannotLeave | RecoverRestoresSnapshot => Experiment::Restore,
        }
    }
}
