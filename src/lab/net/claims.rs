//! Who holds which address on each wire, and every time that two held the same one.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use derive_more::Display;
use ipnet::IpNet;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::lab::scenario::Site;

#[derive(Debug, Default)]
pub struct Claims {
    current: Mutex<BTreeMap<String, Claim>>,
    clashes: Mutex<BTreeSet<Clash>>,
}

#[derive(Clone, Debug, Default)]
pub struct Claim {
    /// The site of a holder that is never carried. The cluster's machines have none.
    pub fixed_at: Option<Site>,
    pub own: BTreeSet<IpNet>,
    /// Talos elects the holder of these, and the last holder may take a moment to release one.
    pub shared: BTreeSet<IpAddr>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[display("{newcomer} took {address} while {holder} held it")]
pub struct Clash {
    pub address: IpAddr,
    pub holder: String,
    pub newcomer: String,
}

impl Claim {
    fn all(&self) -> impl Iterator<Item = IpAddr> {
        self.own.iter().map(IpNet::addr).chain(self.shared.iter().copied())
    }

    fn contests(&self, other: &Self, address: IpAddr) -> bool {
        let is_elected = self.shared.contains(&address) && other.shared.contains(&address);
        !is_elected && other.all().any(|held| held == address)
    }
}

impl Claims {
    /// Replaces what `name` held, while the machines are at `here`. Returns the new clashes.
    pub fn record(&self, name: &str, claim: Claim, here: Site) -> Vec<Clash> {
        let mut current = self.current.lock();
        let before = current.remove(name).unwrap_or_default();
        let wire = |claim: &Claim| claim.fixed_at.unwrap_or(here);
        let mut found = Vec::new();
        for address in claim.all().filter(|address| before.all().all(|held| held != *address)) {
            for (holder, other) in current.iter() {
                if wire(other) == wire(&claim) && claim.contests(other, address) {
                    found.push(Clash { address, holder: holder.clone(), newcomer: name.into() });
                }
            }
        }
        current.insert(name.into(), claim);
        self.clashes.lock().extend(found.clone());
        found
    }

    pub fn release(&self, name: &str) {
        self.current.lock().remove(name);
    }

    pub fn of_machines(&self) -> BTreeMap<String, BTreeSet<IpNet>> {
        let current = self.current.lock();
        let machines = current.iter().filter(|(_, claim)| claim.fixed_at.is_none());
        machines.map(|(name, claim)| (name.clone(), claim.own.clone())).collect()
    }

    pub fn clashes(&self) -> Vec<Clash> {
        self.clashes.lock().iter().cloned().collect()
    }
}
