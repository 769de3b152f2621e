//! The subnet lists by which etcd and the kubelet choose among a node's addresses.

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter(Vec<Entry>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Entry {
    Include(IpNet),
    Exclude(IpNet),
}

impl Filter {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The first entry that adds this address.
    pub fn entry_for(&self, address: IpAddr) -> Option<IpNet> {
        self.0.iter().find_map(|entry| match entry {
            Entry::Include(net) => net.contains(&address).then_some(*net),
            Entry::Exclude(_) => None,
        })
    }

    /// Starts from nothing; each entry in turn adds or removes the addresses that it matches.
    /// So earlier entries rank first, and negations alone select nothing.
    pub fn select(&self, addresses: &[IpAddr]) -> Vec<IpAddr> {
        let mut selected = Vec::new();
        for entry in &self.0 {
            match entry {
                Entry::Exclude(net) => selected.retain(|address| !net.contains(address)),
                Entry::Include(net) => {
                    for address in addresses.iter().filter(|address| net.contains(*address)) {
                        if !selected.contains(address) {
                            selected.push(*address);
                        }
                    }
                }
            }
        }
        selected
    }
}

/// Leaves out entries that are neither subnet nor address, which Talos does not accept.
impl<'a> FromIterator<&'a str> for Filter {
    fn from_iter<T: IntoIterator<Item = &'a str>>(entries: T) -> Self {
        let entry = |text: &str| match text.strip_prefix('!') {
            Some(text) => net(text).map(Entry::Exclude),
            None => net(text).map(Entry::Include),
        };
        Self(entries.into_iter().filter_map(entry).collect())
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries = self.0.iter().map(|entry| match entry {
            Entry::Include(net) => net.to_string(),
            Entry::Exclude(net) => format!("!{net}"),
        });
        f.write_str(&entries.collect::<Vec<_>>().join(", "))
    }
}

/// Reads `address/length`, or a bare address as a network of one.
pub(super) fn net(text: &str) -> Option<IpNet> {
    text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn select(filter: &[&str]) -> Vec<String> {
        let addresses = ["10.0.0.5", "192.168.1.7", "192.168.1.100"].map(|a| a.parse().unwrap());
        let filter: Filter = filter.iter().copied().collect();
        filter.select(&addresses).iter().map(IpAddr::to_string).collect()
    }

    #[test]
    fn entries_apply_in_order() {
        assert_eq!(select(&["192.168.1.0/24", "!192.168.1.100"]), ["192.168.1.7"]);
        assert_eq!(select(&["!192.168.1.100", "192.168.1.96/28"]), ["192.168.1.100"]);
        assert_eq!(
            select(&["192.168.1.100/32", "0.0.0.0/0"]),
            ["192.168.1.100", "10.0.0.5", "192.168.1.7"]
        );
        assert!(select(&["!10.0.0.0/8"]).is_empty());
    }
}
