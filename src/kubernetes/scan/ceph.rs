//! The monitors that Rook has on record, as `a=10.0.0.1:6789,b=[fd00::2]:3300`.

use super::is_core;
use crate::clients::kube::Resource;
use crate::kubernetes::leftovers::Monitor;
use crate::model::{Host, Object};

pub fn monitors(kind: &Resource, object: &Object) -> impl Iterator<Item = Monitor> {
    let is_record = is_core(kind, "ConfigMap")
        && object.text("/metadata/name") == Some("rook-ceph-mon-endpoints");
    let record = object.text("/data/data").filter(|_| is_record).unwrap_or_default();
    record.split(',').filter_map(|entry| {
        let (name, endpoint) = entry.trim().split_once('=')?;
        Some(Monitor {
            namespace: object.id().namespace?,
            name: name.into(),
            address: Host::with_port(endpoint).ok()?.0.address()?,
        })
    })
}
