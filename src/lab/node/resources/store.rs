//! Gives resources their versions and timestamps.

use std::collections::BTreeMap;
use std::time::SystemTime;

use prost::Message;
use serde_json::Value;

use super::kind::{self, Kind};
use crate::lab::host::yaml;
use crate::lab::scenario::Version;
use crate::proto::cosi::{Metadata, Resource, Spec};

type Key = (Kind, &'static str, String);

#[derive(Debug, PartialEq)]
struct Content {
    proto: Vec<u8>,
    /// What `talosctl get -o yaml` prints.
    shown: Value,
    /// Makes an update of a resource that was written again without a change.
    writes: u64,
}

/// All of a node's resources at one moment.
#[derive(Default)]
pub struct Resources(BTreeMap<Key, Content>);

impl Resources {
    pub fn put(&mut self, kind: Kind, id: &str, spec: &impl Message, shown: Value) {
        self.put_in(kind.namespace, kind, id, spec, shown, 0);
    }

    pub fn put_in(
        &mut self,
        namespace: &'static str,
        kind: Kind,
        id: &str,
        spec: &impl Message,
        shown: Value,
        writes: u64,
    ) {
        let content = Content { proto: spec.encode_to_vec(), shown, writes };
        self.0.insert((kind, namespace, id.into()), content);
    }
}

struct Entry {
    content: Content,
    version: u64,
    created: SystemTime,
    updated: SystemTime,
}

#[derive(Default)]
pub struct Store(BTreeMap<Key, Entry>);

impl Store {
    pub fn replace(&mut self, out: Resources) {
        let (mut before, now) = (std::mem::take(&mut self.0), SystemTime::now());
        for (key, content) in out.0 {
            let entry = match before.remove(&key) {
                Some(same) if same.content == content => same,
                Some(old) => {
                    Entry { content, version: old.version + 1, created: old.created, updated: now }
                }
                None => Entry { content, version: 1, created: now, updated: now },
            };
            self.0.insert(key, entry);
        }
    }

    pub fn select(
        &self,
        kind: Kind,
        namespace: &str,
        id: Option<&str>,
        talos: Version,
    ) -> Vec<Resource> {
        let wanted =
            |key: &Key| key.0 == kind && key.1 == namespace && id.is_none_or(|id| id == key.2);
        let found = self.0.iter().filter(|(key, _)| wanted(key));
        found.map(|(key, entry)| entry.to_wire(key, talos)).collect()
    }
}

impl Entry {
    fn to_wire(&self, (kind, namespace, id): &Key, talos: Version) -> Resource {
        let mut metadata = Metadata {
            namespace: (*namespace).into(),
            r#type: kind.name.into(),
            id: id.clone(),
            version: self.version.to_string(),
            phase: "running".into(),
            created: Some(self.created.into()),
            updated: Some(self.updated.into()),
            ..Metadata::default()
        };
        // Before 1.12 a machine config stands in the YAML as itself; since then, as one string.
        let yaml = match &self.content.shown {
            Value::String(config) if talos.minor < 12 => config.clone(),
            shown => yaml::write(shown, &[]),
        };
        if *kind == kind::MACHINE_CONFIG && talos.minor >= 12 {
            metadata.annotations.insert("talos.dev/yaml-spec".into(), "1".into());
        }
        Resource {
            metadata: Some(metadata),
            spec: Some(Spec { proto: self.content.proto.clone(), yaml }),
        }
    }
}
