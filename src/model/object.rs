//! An object as the API server sent it, and the name by which it is found again.

use derive_more::Display;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Display)]
#[display("{kind} {}", self.path())]
pub struct Id {
    pub kind: String,
    /// `None` for a cluster-scoped kind.
    pub namespace: Option<String>,
    pub name: String,
}

impl Id {
    /// Another object in the same namespace.
    pub fn sibling(&self, kind: &str, name: &str) -> Self {
        Self { kind: kind.into(), namespace: self.namespace.clone(), name: name.into() }
    }

    /// `namespace/name`, or the name alone.
    pub fn path(&self) -> String {
        self.namespace.iter().chain([&self.name]).cloned().collect::<Vec<_>>().join("/")
    }
}

/// Fields are named by JSON pointer. One that is absent or of another type reads as `None`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Object(pub Value);

impl Object {
    pub fn get<T: DeserializeOwned>(&self, pointer: &str) -> Option<T> {
        T::deserialize(self.0.pointer(pointer)?).ok()
    }

    pub fn text(&self, pointer: &str) -> Option<&str> {
        self.0.pointer(pointer)?.as_str()
    }

    pub fn items(&self, pointer: &str) -> &[Value] {
        self.0.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }

    pub fn kind(&self) -> &str {
        self.text("/kind").unwrap_or_default()
    }

    /// The API version without its group.
    pub fn version(&self) -> &str {
        self.text("/apiVersion").and_then(|both| both.rsplit('/').next()).unwrap_or_default()
    }

    pub fn id(&self) -> Id {
        Id {
            kind: self.kind().into(),
            namespace: self.get("/metadata/namespace"),
            name: self.get("/metadata/name").unwrap_or_default(),
        }
    }

    pub fn uid(&self) -> &str {
        self.text("/metadata/uid").unwrap_or_default()
    }

    pub fn created(&self) -> Timestamp {
        self.get("/metadata/creationTimestamp").unwrap_or_default()
    }

    pub fn is_deleting(&self) -> bool {
        self.text("/metadata/deletionTimestamp").is_some()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.0.pointer("/metadata/labels")?.get(key)?.as_str()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.0.pointer("/metadata/annotations")?.get(key)?.as_str()
    }

    /// The object that the `{kind, name}` at `pointer` names, taken to be in the same namespace.
    pub fn reference(&self, pointer: &str) -> Option<Id> {
        self.named_by(self.0.pointer(pointer)?)
    }

    pub fn owners(&self) -> impl Iterator<Item = Id> {
        self.items("/metadata/ownerReferences").iter().filter_map(|owner| self.named_by(owner))
    }

    fn named_by(&self, reference: &Value) -> Option<Id> {
        Some(self.id().sibling(reference.get("kind")?.as_str()?, reference.get("name")?.as_str()?))
    }

    /// Makes the maps on the way, but no list items. `None` if the way is barred.
    pub fn set(&mut self, pointer: &str, value: impl Into<Value>) -> Option<()> {
        let mut place = &mut self.0;
        for key in pointer.split('/').skip(1) {
            if place.is_null() {
                *place = Map::new().into();
            }
            place = match place {
                Value::Array(items) => items.get_mut(key.parse::<usize>().ok()?)?,
                Value::Object(map) => map.entry(key.replace("~1", "/")).or_insert(Value::Null),
                _ => return None,
            };
        }
        *place = value.into();
        Some(())
    }

    /// In a patch, null removes it.
    pub fn annotate(&mut self, key: &str, value: impl Into<Value>) -> Option<()> {
        self.set(&format!("/metadata/annotations/{}", key.replace('/', "~1")), value)
    }

    /// Takes keys out of the map at `pointer`.
    pub fn remove<'k>(&mut self, pointer: &str, keys: impl IntoIterator<Item = &'k str>) {
        if let Some(map) = self.0.pointer_mut(pointer).and_then(Value::as_object_mut) {
            keys.into_iter().for_each(|key| drop(map.shift_remove(key)));
        }
    }

    /// The merge patch that turns this into `wanted`, and fails if the object has changed since.
    pub fn patch_to(&self, wanted: &Self) -> Self {
        let mut patch = Self(difference(&self.0, &wanted.0));
        patch.set("/metadata/resourceVersion", self.text("/metadata/resourceVersion"));
        patch
    }
}

fn difference(old: &Value, new: &Value) -> Value {
    let (Value::Object(old), Value::Object(new)) = (old, new) else { return new.clone() };
    let changed = new.iter().filter(|(key, value)| old.get(*key) != Some(value));
    changed
        .map(|(key, value)| (key, difference(old.get(key).unwrap_or(&Value::Null), value)))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_patch_holds_only_the_change_and_the_version_it_was_made_from() {
        let old = Object(json!({
            "metadata": {"resourceVersion": "7", "annotations": {"a/b": "x", "c": "y"}},
            "spec": {"list": [{"n": 1}, {"n": 2}], "other": true},
        }));
        let mut new = old.clone();
        new.set("/spec/list/1/n", 3).unwrap();
        new.set("/metadata/annotations/a~1b", Value::Null).unwrap();
        assert_eq!(new.clone().set("/spec/list/2/n", 3), None);
        assert_eq!(
            old.patch_to(&new).0,
            json!({
                "metadata": {"annotations": {"a/b": null}, "resourceVersion": "7"},
                "spec": {"list": [{"n": 1}, {"n": 3}]},
            })
        );
    }
}
