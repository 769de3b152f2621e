//! What Talos makes of a machine config. The model never learns which stage a config is.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{LazyLock, Mutex};

use reip::config::{self, Filter, MachineConfig, MachineType};
use reip::model::Digest;

use super::Addresses;
use crate::intern::Ref;

pub struct Config {
    pub source: MachineConfig,
    pub digest: Digest,
    pub is_init: bool,
    pub is_worker: bool,
    pub forces_new_cluster: bool,
    /// reip has added that flag, and sees through it.
    pub forces_for_a_moment: bool,
    pub addresses: Addresses,
    pub vips: Addresses,
    pub advertised: Addresses,
    pub listens: Addresses,
    pub endpoint: Addresses,
}

impl Config {
    pub fn of(source: &MachineConfig) -> Ref<Self> {
        Self::parse(source.text())
    }

    pub fn parse(text: &str) -> Ref<Self> {
        static KNOWN: Mutex<BTreeMap<Digest, Ref<Config>>> = Mutex::new(BTreeMap::new());
        let read = || Ref::new(Self::read(&MachineConfig::parse(text).unwrap()));
        *KNOWN.lock().unwrap().entry(Digest::of(text)).or_insert_with(read)
    }

    /// For a machine that will never boot again, so that it does not matter what it had.
    pub fn blank() -> Ref<Self> {
        static BLANK: LazyLock<Ref<Config>> =
            LazyLock::new(|| Config::of(&MachineConfig::parse("machine: {}\n").unwrap()));
        *BLANK
    }

    pub fn forcing(&self) -> Ref<Self> {
        Self::of(&self.source.forcing_new_cluster().unwrap())
    }

    pub fn unforced(&self) -> Ref<Self> {
        let (text, _) = config::without_temporary_change(self.source.text().into());
        Self::of(&MachineConfig::parse(String::from_utf8(text).unwrap()).unwrap())
    }

    fn read(source: &MachineConfig) -> Self {
        let (settings, (unforced, temporary)) =
            (source.settings(), config::without_temporary_change(source.text().into()));
        let links = || settings.links.iter();
        let addresses = Addresses::of(links().flat_map(|link| &link.addresses).map(|a| a.addr()));
        let sorted = Vec::from_iter(addresses.list());
        let chosen =
            |filter: &Filter| (!filter.is_empty()).then(|| Addresses::of(filter.select(&sorted)));
        let advertised = chosen(&settings.etcd_advertised);
        let is_worker = settings.machine_type == Some(MachineType::Worker);
        let lowest = Addresses::of(sorted.first().copied().filter(|_| !is_worker));
        Self {
            source: source.clone(),
            digest: Digest::of(unforced),
            forces_for_a_moment: temporary.is_some(),
            is_worker,
            is_init: settings.machine_type == Some(MachineType::Init),
            forces_new_cluster: settings.etcd_flags.contains("force-new-cluster"),
            addresses,
            vips: Addresses::of(links().flat_map(|link| link.vips.iter().copied())),
            advertised: advertised.unwrap_or(lowest),
            listens: chosen(&settings.etcd_listen).or(advertised).unwrap_or(Addresses::ALL),
            endpoint: Addresses::of(
                settings.endpoint.iter().filter_map(|url| url.host().address()),
            ),
        }
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} at {:?} advertising {:?}", self.digest, self.addresses, self.advertised)
    }
}
