//! The addresses in the objects of kube-proxy and flannel, which Talos creates and never updates.
//!
//! Talos's own sync would also replace images and undo edits by hand. This changes nothing else.

use std::collections::BTreeSet;

use ipnet::IpNet;
use serde_json::Value;

use crate::kubernetes::desired::DesiredState;
use crate::mapping::{self, text};
use crate::model::{Object, Url};

/// In a flag, in kube-proxy's config file, and in flannel's `net-conf.json`.
const POD_RANGE_KEYS: [&str; 4] =
    ["--cluster-cidr=", "clusterCIDR:", "\"Network\"", "\"IPv6Network\""];
const TEXTS: [&str; 3] =
    ["/data", "/spec/template/spec/containers/0/command", "/spec/template/spec/containers/0/args"];

/// The object as it must be, which is itself if nothing is stale.
pub fn updated(object: &Object, desired: &DesiredState) -> Object {
    let mut object = object.clone();
    for pointer in TEXTS {
        let texts: Vec<_> = match object.0.pointer_mut(pointer) {
            Some(Value::Array(items)) => items.iter_mut().collect(),
            Some(Value::Object(entries)) => entries.values_mut().collect(),
            _ => continue,
        };
        for text in texts {
            if let Value::String(text) = text {
                *text =
                    text.split_inclusive('\n').map(|line| updated_line(line, desired)).collect();
            }
        }
    }
    object
}

fn updated_line(line: &str, desired: &DesiredState) -> String {
    if let Some(server) = server_in(line).filter(|server| desired.outdates(server)) {
        return line.replace(server.as_str(), desired.endpoint.as_str());
    }
    let mut updated = desired.arguments.get(line).map_or(line, String::as_str).to_owned();
    // From the end, so that the earlier spans stay true.
    for (span, range) in pod_ranges_in(&updated).into_iter().rev() {
        if let Some(heir) = desired.pods.heir(range) {
            updated.replace_range(span, &heir.to_string());
        }
    }
    updated
}

/// The API server that a kubeconfig in the object names.
pub fn server(object: &Object) -> Option<Url> {
    lines(object).find_map(server_in)
}

pub fn pod_ranges(object: &Object) -> BTreeSet<IpNet> {
    lines(object).flat_map(pod_ranges_in).map(|(_, range)| range).collect()
}

fn lines(object: &Object) -> impl Iterator<Item = &str> {
    let texts = TEXTS.into_iter().filter_map(|pointer| object.0.pointer(pointer));
    let texts = texts.flat_map(|texts| {
        let entries = texts.as_object().into_iter().flat_map(|entries| entries.values());
        entries.chain(texts.as_array().into_iter().flatten())
    });
    texts.filter_map(Value::as_str).flat_map(str::lines)
}

fn server_in(line: &str) -> Option<Url> {
    line.trim().strip_prefix("server:")?.trim().trim_matches(['"', '\'']).parse().ok()
}

fn pod_ranges_in(line: &str) -> Vec<(std::ops::Range<usize>, IpNet)> {
    if !POD_RANGE_KEYS.iter().any(|key| line.contains(key)) {
        return Vec::new();
    }
    let range = |found: text::Found| match found.value {
        mapping::Value::Subnet(range) => Some((found.span, range)),
        mapping::Value::Address(_) | mapping::Value::Range(..) => None,
    };
    text::addresses(line).filter_map(range).collect()
}
