//! Applies a set of changes to a config that someone else has changed in the meantime.
//!
//! It compares values, not lines: `talosctl patch` writes the whole config anew.

use super::{MachineConfig, identity};
use crate::model::yaml::{Node, Path, Yaml, YamlError};

#[derive(Debug, thiserror::Error)]
pub enum MergeError {
    #[error("{0}")]
    Conflict(String),
    #[error(transparent)]
    Config(#[from] YamlError),
}

impl MachineConfig {
    /// This config, which came from `base`, with the changes that lead from `base` to `wanted`.
    pub fn merged(&self, base: &Self, wanted: &Self) -> Result<Self, MergeError> {
        let mut yaml = self.yaml.clone();
        for name in document_names(&[base, wanted]) {
            let [old, new] = [base, wanted].map(|config| document(&config.yaml, name));
            let own = yaml.documents().find(|(_, root)| root.is_map() && identity(root) == name);
            match own.map(|(path, _)| path) {
                Some(path) => merge(&mut yaml, &path, old, new)?,
                None if old == new || new.is_null() => {}
                None if old.is_null() => drop(yaml.add_document(new)?),
                None => return Err(MergeError::Conflict(name.0.into())),
            }
        }
        Ok(self.with_yaml(yaml))
    }

    /// In how many values the two differ.
    pub fn distance(&self, other: &Self) -> usize {
        let names = document_names(&[self, other]).into_iter();
        names.map(|name| distance(document(&self.yaml, name), document(&other.yaml, name))).sum()
    }
}

fn document_names<'a>(configs: &[&'a MachineConfig]) -> Vec<(&'a str, &'a str)> {
    let roots = configs.iter().flat_map(|config| config.yaml.documents());
    let mut names =
        Vec::from_iter(roots.filter(|(_, root)| root.is_map()).map(|(_, root)| identity(root)));
    names.sort_unstable();
    names.dedup();
    names
}

fn document<'a>(yaml: &'a Yaml, name: (&str, &str)) -> &'a Node {
    let mut roots = yaml.documents().map(|(_, root)| root);
    roots.find(|root| root.is_map() && identity(root) == name).unwrap_or(Node::null())
}

fn keys<'a>(one: &'a Node, other: &'a Node) -> impl Iterator<Item = &'a str> {
    let others = other.fields().filter(|(key, _)| one.field(key).is_none());
    one.fields().chain(others).map(|(key, _)| key)
}

fn field<'a>(map: &'a Node, key: &str) -> &'a Node {
    map.field(key).unwrap_or(Node::null())
}

/// Talos writes an empty list or map where the operator had nothing, and the other way round.
fn is_same(one: &Node, other: &Node) -> bool {
    distance(one, other) == 0
}

fn distance(one: &Node, other: &Node) -> usize {
    let items = (0..one.items().len().max(other.items().len())).map(|index| {
        let [one, other] = [one, other].map(|list| list.items().get(index).unwrap_or(Node::null()));
        distance(one, other)
    });
    let fields = keys(one, other).map(|key| distance(field(one, key), field(other, key)));
    let is_other_text = one.text().unwrap_or_default() != other.text().unwrap_or_default();
    items.chain(fields).sum::<usize>() + usize::from(is_other_text)
}

fn merge(yaml: &mut Yaml, path: &Path, old: &Node, new: &Node) -> Result<(), MergeError> {
    let own = yaml.get(path).clone();
    if is_same(old, new) || is_same(&own, new) {
        return Ok(());
    }
    if new.is_null() && is_same(&own, old) {
        return Ok(yaml.remove(path)?);
    }
    if own.is_map() && (new.is_map() || !path.steps.is_empty()) {
        return keys(old, new)
            .try_for_each(|key| merge(yaml, &path.key(key), field(old, key), field(new, key)));
    }
    if is_same(&own, old) {
        return Ok(yaml.set(path, new)?);
    }
    let conflict = || MergeError::Conflict(path.to_string());
    if !own.is_list() {
        return Err(conflict());
    }
    merge_items(yaml, path, old.items(), new.items())?.ok_or_else(conflict)
}

/// `None` if an item that must change is no longer to be found.
fn merge_items(
    yaml: &mut Yaml,
    path: &Path,
    old: &[Node],
    new: &[Node],
) -> Result<Option<()>, MergeError> {
    let beyond = |some: &[Node], others: &[Node]| {
        let mut some = some.to_vec();
        some.retain(|item| !others.iter().any(|other| is_same(item, other)));
        some.into_iter()
    };
    let mut added = beyond(new, old);
    for gone in beyond(old, new) {
        let own = yaml.get(path).items().iter().enumerate();
        let candidates = own.filter(|(_, item)| gone.is_map() || is_same(item, &gone));
        let nearest = candidates.min_by_key(|(_, item)| distance(item, &gone));
        let Some((index, item)) = nearest else { return Ok(None) };
        match added.next() {
            Some(replacement) => merge(yaml, &path.index(index), &gone, &replacement)?,
            None if is_same(item, &gone) => yaml.remove(&path.index(index))?,
            None => return Ok(None),
        }
    }
    for item in added {
        if !yaml.get(path).items().contains(&item) {
            yaml.push(path, &item)?;
        }
    }
    Ok(Some(()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: &str = "machine: {certSANs: [a, old], network: {interfaces: [{interface: eth0, addresses: [old]}]}}";
    const MOVED: &str = "machine: {certSANs: [a, new], network: {hostname: pinned, interfaces: [{interface: eth0, addresses: [new]}]}}";

    fn rolled_back(now: &str) -> Result<MachineConfig, MergeError> {
        let [now, moved, old] = [now, MOVED, OLD].map(|text| MachineConfig::parse(text).unwrap());
        now.merged(&moved, &old)
    }

    #[test]
    fn other_changes_stay() {
        let change = |text: &str| {
            let text = text.replace("[a,", "[b, a,").replace("eth0,", "eth0, mtu: 9000,");
            text.replace("machine: {", "machine: {nodeLabels: {zone: a}, pods: [], ")
        };
        let merged = rolled_back(&change(MOVED)).unwrap();
        assert_eq!(merged.distance(&MachineConfig::parse(change(OLD)).unwrap()), 0);
    }

    #[test]
    fn a_value_that_both_change_is_named() {
        for (now, place) in [
            (MOVED.replace("pinned", "other"), "machine.network.hostname"),
            (MOVED.replace("[new]", "[third]"), "machine.network.interfaces[0].addresses"),
        ] {
            assert_eq!(rolled_back(&now).unwrap_err().to_string(), place);
        }
    }
}
