//! The calls that need a permit, and what each puts at risk.

use crate::config::{MachineConfig, MachineType};
use crate::model::MemberId;
use crate::model::script::Proof;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Risk {
    /// The member is removed, and its data deleted.
    Leave,
    Remove(MemberId),
    /// etcd starts again, with whatever is in its folder. An `init` node needs nothing there.
    Boot {
        is_init: bool,
    },
    /// etcd does not start again.
    Stop,
    SetAside,
    Wipe,
    /// The node drops all other members, and what it has logged but not committed.
    Force,
    /// The node starts a cluster from a snapshot.
    Restore,
}

pub trait Call: Clone {
    fn risk(&self) -> Option<Risk>;
}

macro_rules! always_risky {
    ($($name:ident),+) => {$(
        #[derive(Clone, Copy, Debug)]
        pub struct $name;

        impl Call for $name {
            fn risk(&self) -> Option<Risk> {
                Some(Risk::$name)
            }
        }
    )+};
}

always_risky!(Leave, SetAside, Wipe, Restore);

#[derive(Clone, Copy, Debug)]
pub struct Remove(pub MemberId);

/// Sends this config, in any mode.
#[derive(Clone, Debug)]
pub struct Apply(pub MachineConfig);

/// Reboots or shuts down a node that will boot with this config.
#[derive(Clone, Debug)]
pub struct Reboot(pub MachineConfig);

/// Runs this script and no other, which moves only a file of its own.
#[derive(Clone, Debug)]
pub struct Prove(pub Proof);

impl Call for Prove {
    fn risk(&self) -> Option<Risk> {
        None
    }
}

impl Call for Remove {
    fn risk(&self) -> Option<Risk> {
        Some(Risk::Remove(self.0))
    }
}

impl Call for Apply {
    fn risk(&self) -> Option<Risk> {
        if self.0.sets_data_aside() { Some(Risk::SetAside) } else { of_booting(&self.0) }
    }
}

impl Call for Reboot {
    fn risk(&self) -> Option<Risk> {
        let settings = self.0.settings();
        let boot = Risk::Boot { is_init: settings.machine_type == Some(MachineType::Init) };
        of_booting(&self.0).or(settings.is_control_plane().then_some(boot))
    }
}

/// The config itself tells, whatever a plan calls it.
fn of_booting(config: &MachineConfig) -> Option<Risk> {
    if config.keeps_etcd_stopped() {
        Some(Risk::Stop)
    } else {
        config.settings().etcd_flags.contains("force-new-cluster").then_some(Risk::Force)
    }
}
