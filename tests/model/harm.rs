//! What must never happen.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Harm {
    /// No member's disk has every acknowledged write, and nobody agreed to that.
    LostWrite,
    /// A cluster began while a member of the old one was neither emptied nor fenced.
    SecondCluster(Start),
    /// Something was removed, erased or stopped before a snapshot and the configs were kept.
    NoBackup,
    /// A call went to a node that had not just proved who it is.
    BlindCall,
    UnaskedWipe,
    /// Two of the cluster's own machines had the same address.
    SharedAddress,
    /// reip said that it was done, and the cluster was not as promised.
    WrongEnd,
    /// Rollback refused a cluster that was whole and at rest.
    NoWayBack,
    /// No advice leads to an end from here.
    DeadEnd,
    /// A member failed in the instant between a joiner's admission and its first start, and the
    /// joiner then rebooted with half a directory. Every Talos join has this window, so a path that
    /// ends here is counted and not held against reip.
    BeyondReach,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Start {
    Init,
    HalfDirectory,
    Bootstrap,
    Force,
}
