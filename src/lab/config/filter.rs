//! Subnet filters, as in `advertisedSubnets` and `validSubnets`.

use std::net::IpAddr;

use anyhow::Result;
use ipnet::IpNet;

use super::field::net_or_address;

#[derive(Clone, Debug, Default)]
pub struct Filter(Vec<Entry>);

#[derive(Clone, Copy, Debug)]
enum Entry {
    Add(IpNet),
    Remove(IpNet),
}

impl Filter {
    pub fn parse(entries: Vec<String>) -> Result<Self> {
        let entry = |text: &String| match text.strip_prefix('!') {
            Some(net) => net_or_address(net).map(Entry::Remove),
            None => net_or_address(text).map(Entry::Add),
        };
        entries.iter().map(entry).collect::<Result<_>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Starts from nothing and goes in order, so earlier entries rank first.
    pub fn select(&self, candidates: &[IpAddr]) -> Vec<IpAddr> {
        let mut chosen = Vec::new();
        for entry in &self.0 {
            match entry {
                Entry::Remove(net) => chosen.retain(|address| !net.contains(address)),
                Entry::Add(net) => {
                    for address in candidates.iter().filter(|address| net.contains(*address)) {
                        if !chosen.contains(address) {
                            chosen.push(*address);
                        }
                    }
                }
            }
        }
        chosen
    }
}
