//! The address pools of MetalLB, Cilium and kube-vip.

use serde_json::Value;

use super::is_core;
use crate::clients::kube::Resource;
use crate::model::{Object, Ranges};

pub fn pool(kind: &Resource, object: &Object) -> Option<Ranges> {
    let entries: Vec<String> = match (kind.group(), kind.kind.as_str()) {
        ("metallb.io", "IPAddressPool" | "AddressPool") => object.get("/spec/addresses")?,
        ("cilium.io", "CiliumLoadBalancerIPPool") => {
            // Before Cilium 1.15, blocks were `cidrs`.
            let blocks = object.items("/spec/blocks").iter().chain(object.items("/spec/cidrs"));
            blocks.flat_map(cilium_block).collect()
        }
        _ if is_core(kind, "ConfigMap") && object.text("/metadata/name") == Some("kubevip") => {
            let is_pool = |key: &str| key.starts_with("cidr-") || key.starts_with("range-");
            let pools = object.0["data"].as_object()?.iter().filter(|(key, _)| is_pool(key));
            let lists = pools.filter_map(|(_, list)| list.as_str());
            lists.flat_map(|list| list.split(',')).map(Into::into).collect()
        }
        _ => return None,
    };
    // An entry that makes no sense gives out no address, and must not hide the others.
    let read = entries.iter().filter_map(|entry| Ranges::try_from(vec![entry.trim().into()]).ok());
    let ranges = read.fold(Ranges::default(), |all, entry| all.with(&entry));
    (!ranges.is_empty()).then_some(ranges)
}

fn cilium_block(block: &Value) -> impl Iterator<Item = String> {
    let field = |name: &str| block[name].as_str().filter(|text| !text.is_empty());
    let range = field("start").map(|start| format!("{start}-{}", field("stop").unwrap_or(start)));
    field("cidr").map(String::from).into_iter().chain(range)
}
