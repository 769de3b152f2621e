//! Applies a patch as `talosctl machineconfig patch` does, but keeps the config's other bytes.

use std::collections::{BTreeMap, HashSet};

use super::{Merge, in_string_map, is_zero, keys};
use crate::config::{ConfigError, MachineConfig, V1ALPHA1, identity};
use crate::model::yaml::{Node, Path, Step, Yaml, YamlError};

const ABSENT: &str = "the config has no such thing to delete";

impl MachineConfig {
    /// Applies a strategic merge patch. The line and column of an error are in the patch.
    ///
    /// As with talosctl, lists append, so applying a patch twice is not the same as once.
    /// Whether Talos knows each key is left to Talos.
    pub fn patched(&self, patch: &str) -> Result<Self, ConfigError> {
        self.apply(patch, false)
    }

    /// Whether the config already says all that the patch would make it say.
    pub(in crate::config) fn has(&self, patch: &str) -> bool {
        fn documents(config: &MachineConfig) -> BTreeMap<(&str, &str), &Node> {
            config.yaml.documents().map(|(_, root)| (identity(root), root)).collect()
        }
        self.apply(patch, true).is_ok_and(|again| documents(&again) == documents(self))
    }

    fn apply(&self, patch: &str, again: bool) -> Result<Self, ConfigError> {
        let patch = Self::parse(patch)?;
        self.edited(|config| {
            let mut merged = HashSet::new();
            for (_, root) in patch.yaml.documents().filter(|(_, root)| !root.is_null()) {
                let mut patcher = Patcher { config, source: patch.text(), root, again };
                if patcher.document()? && !merged.insert(identity(root)) {
                    return Err(patcher.refuse(root, "the patch has this document twice"));
                }
            }
            Ok(())
        })
    }
}

/// Applies one document of a patch.
struct Patcher<'a> {
    config: &'a mut Yaml,
    source: &'a str,
    root: &'a Node,
    /// What is gone already need not be deleted, nor what is listed appended.
    again: bool,
}

impl Patcher<'_> {
    /// Deletes first and then merges. Returns whether there was anything to merge.
    fn document(&mut self) -> Result<bool, YamlError> {
        let root = self.root;
        if root.is_list() {
            let reason = "this is a JSON patch (RFC 6902), which Talos cannot apply to a config \
                          of several documents; write it as a strategic merge patch";
            return Err(self.refuse(root, reason));
        }
        if root.field("kind").is_some() != root.field("apiVersion").is_some() {
            return Err(self.refuse(root, "a document needs both `apiVersion` and `kind`"));
        }
        let target = self
            .config
            .documents()
            .find(|(_, ours)| ours.is_map() && identity(ours) == identity(root));
        let target = target.map(|(path, _)| path);
        // Without a target the path leads nowhere, so any deletion fails as it should.
        let path = target.clone().unwrap_or(Path::document(usize::MAX));
        let Some(rest) = self.delete(root, &path)? else { return Ok(false) };
        if rest.fields().all(|(key, _)| key == "version") {
            return Ok(false);
        }
        match target {
            Some(path) => self.merge(&path, &rest)?,
            None => drop(self.config.add_document(&rest)?),
        }
        Ok(true)
    }

    /// Carries out each `$patch: delete` in `node`, and returns what is left of it.
    fn delete(&mut self, node: &Node, path: &Path) -> Result<Option<Node>, YamlError> {
        if let Some(directive) = node.field("$patch") {
            if directive.text() != Some("delete") {
                return Err(self.refuse(directive, "Talos knows only `$patch: delete`"));
            }
            return match self.to_delete(node, path) {
                Ok(to_delete) => self.config.remove(&to_delete).map(|()| None),
                Err(ABSENT) if self.again => Ok(None),
                Err(reason) => Err(self.refuse(node, reason)),
            };
        }
        let mut items = Vec::new();
        for (index, item) in node.items().iter().enumerate() {
            items.extend(self.delete(item, &path.index(index))?);
        }
        let mut fields = Vec::new();
        for (key, value) in node.fields() {
            fields.extend(self.delete(value, &path.key(key))?.map(|value| (key, value)));
        }
        Ok(match (items.is_empty(), fields.is_empty()) {
            (false, _) => Some(node.with_items(items)),
            (_, false) => Some(node.with_fields(fields)),
            _ => (node.text().is_some() || !node.is_set()).then(|| node.clone()),
        })
    }

    /// What the `$patch: delete` at `path` in the patch stands for in the config.
    fn to_delete(&self, selector: &Node, path: &Path) -> Result<Path, &'static str> {
        let Some((parent, step)) = path.split_last() else {
            return match identity(self.root).0 {
                V1ALPHA1 => Err("the v1alpha1 document cannot be deleted"),
                _ if self.config.get(path).is_null() => Err(ABSENT),
                _ => Ok(path.clone()),
            };
        };
        if parent.steps.len() != keys(&parent).len() {
            return Err("Talos cannot delete inside an item of a list; \
                        delete the whole item and state it again");
        }
        let ours = self.config.get(&parent);
        match step {
            Step::Index(_) => {
                let (key, value) = (selector.fields().find(|(key, _)| *key != "$patch"))
                    .ok_or("say which item to delete, as in `interface: eth0`")?;
                let is_it = |item: &Node| value.text().is_some() && item.field(key) == Some(value);
                ours.items().iter().position(is_it).map(|index| parent.index(index)).ok_or(ABSENT)
            }
            // A field can be unset and still be deleted; an entry of a map has to exist.
            Step::Key(key) => {
                let is_entry =
                    in_string_map(path) || keys(&parent).ends_with(&["registries", "config"]);
                let exists = ours.is_map() && (!is_entry || ours.field(key).is_some());
                if exists { Ok(path.clone()) } else { Err(ABSENT) }
            }
        }
    }

    fn merge(&mut self, path: &Path, theirs: &Node) -> Result<(), YamlError> {
        let ours = self.config.get(path);
        let how = Merge::of(identity(self.root).0, path);
        if theirs.is_null() || (is_zero(theirs, path) && !ours.is_null()) {
            return Ok(());
        }
        if ours.is_null() || how == Merge::Replace {
            return self.config.set(path, theirs);
        }
        if (ours.is_map(), ours.is_list()) != (theirs.is_map(), theirs.is_list()) {
            let reason = format!("the config has another kind of value at {path}");
            return Err(self.refuse(theirs, &reason));
        }
        if theirs.text().is_some() {
            return self.config.set(path, theirs);
        }
        for (key, value) in theirs.fields() {
            self.merge(&path.key(key), value)?;
        }
        for item in theirs.items() {
            match counterpart(self.config.get(path).items(), item, how) {
                Some(index) => self.merge(&path.index(index), item)?,
                None if self.again && self.config.get(path).items().contains(item) => {}
                None => self.config.push(path, item)?,
            }
        }
        Ok(())
    }

    fn refuse(&self, node: &Node, reason: &str) -> YamlError {
        YamlError::at(self.source, node.span().start, reason)
    }
}

/// The item of `ours` that `theirs` merges into.
fn counterpart(ours: &[Node], theirs: &Node, how: Merge) -> Option<usize> {
    let Merge::ByKey(keys) = how else { return None };
    let key = keys.iter().find(|key| theirs.at(key).is_set())?;
    // Talos compares this part of a selector by its address in memory, so it never matches.
    if theirs.at(key).field("physical").is_some() {
        return None;
    }
    ours.iter().position(|item| item.at(key) == theirs.at(key))
}
