//! Finds the Services whose address a move takes out of its load-balancer pool. A pool that is wider
//! than every pair stays, so no old address shows this.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use super::finding::{Finding, What};
use crate::mapping::{Mapping, text};
use crate::model::Ranges;
use crate::model::yaml::{Node, Yaml};

/// What the keys hold with which a Service, or a chart's values, ask for an address.
const REQUESTS: [&str; 4] =
    ["loadBalancerIP", "loadbalancerIP", "lbipam.cilium.io/ips", "io.cilium/lb-ipam-ips"];

#[derive(Debug, Default)]
pub struct Pools {
    ranges: Ranges,
    /// The file and line of each address that is asked for.
    requests: Vec<(PathBuf, u64, IpAddr)>,
}

impl Pools {
    /// `text` is a file as it is after its rewrite.
    pub fn of(path: &Path, text: &str) -> Self {
        let mut pools = Self::default();
        if ["AddressPool", "IPPool", "kubevip"].iter().any(|word| text.contains(word))
            && let Ok(yaml) = Yaml::parse(text.to_owned())
        {
            let entries = yaml.documents().flat_map(|(_, root)| entries(root));
            let ranges = entries.filter_map(|entry| Ranges::try_from(vec![entry]).ok());
            pools.ranges = ranges.fold(Ranges::default(), |all, entry| all.with(&entry));
        }
        for key in REQUESTS.into_iter().filter(|key| text.contains(key)) {
            for (number, line) in (1..).zip(text.lines()) {
                let line = line.split('#').next().and_then(|line| line.split_once(key));
                let found = line.into_iter().flat_map(|(_, value)| text::addresses(value));
                let addresses = found.filter_map(|found| found.value.address());
                pools.requests.extend(addresses.map(|address| (path.to_owned(), number, address)));
            }
        }
        pools
    }

    pub fn add(&mut self, other: Self) {
        if !other.ranges.is_empty() {
            self.ranges = self.ranges.with(&other.ranges);
        }
        self.requests.extend(other.requests);
    }

    pub fn left_behind(&self, mapping: &Mapping) -> impl Iterator<Item = Finding> {
        let outside = self.requests.iter().filter(|(.., new)| !self.ranges.contains(*new));
        outside.filter_map(|(path, line, new)| {
            let old = mapping.origin(*new).filter(|old| self.ranges.contains(*old))?;
            Some(Finding::new(path, What::OutsidePool { line: *line, old, new: *new }))
        })
    }
}

/// The subnets and ranges of a pool of MetalLB, Cilium or kube-vip.
fn entries(object: &Node) -> Vec<String> {
    match object.at("kind").text() {
        Some("IPAddressPool" | "AddressPool") => object.at("spec.addresses").each().collect(),
        Some("CiliumLoadBalancerIPPool") => {
            let blocks = ["spec.blocks", "spec.cidrs"].map(|keys| object.at(keys).items());
            let entry = |block: &Node| {
                let [cidr, start, stop] = ["cidr", "start", "stop"].map(|key| block.at(key).text());
                cidr.map(String::from).or_else(|| Some(format!("{}-{}", start?, stop.or(start)?)))
            };
            blocks.into_iter().flatten().filter_map(entry).collect()
        }
        Some("ConfigMap") if object.at("metadata.name").text() == Some("kubevip") => {
            let lists = object.at("data").fields().filter_map(|(_, list)| list.text());
            lists.flat_map(|list| list.split(',')).map(|entry| entry.trim().into()).collect()
        }
        _ => Vec::new(),
    }
}
