//! Writes a patch that replaces. Talos appends lists, so a plain patch would leave the old
//! address beside the new one; what must be replaced is deleted first and then stated again.

use std::collections::HashMap;

use super::{Merge, is_zero, keys};
use crate::config::{ConfigError, MachineConfig, V1ALPHA1, identity};
use crate::model::yaml::{self, Node, Path};

/// The patch with which talosctl 1.8 or later turns `old` into `new`. Documents that had to be
/// stated again move to the end.
pub fn patch_between(
    old: &MachineConfig,
    new: &MachineConfig,
) -> Result<MachineConfig, ConfigError> {
    let (old, new) = (documents(old), documents(new));
    let [old_by_identity, new_by_identity] = [&old, &new].map(|documents| {
        documents.iter().map(|root| (identity(root), *root)).collect::<HashMap<_, _>>()
    });
    // Deletions go in documents of their own, ahead of the rest, so that names can be swapped.
    let (mut deletions, mut additions) = (Vec::new(), Vec::new());
    let gone = old.iter().filter(|ours| !new_by_identity.contains_key(&identity(ours)));
    deletions.extend(gone.map(|ours| with_head(ours, &deletion())));
    for theirs in &new {
        let Some(ours) = old_by_identity.get(&identity(theirs)) else {
            additions.push((*theirs).clone());
            continue;
        };
        let kind = identity(theirs).0;
        match Delta::between(kind, &Path::document(0), ours, theirs) {
            Delta { delete: None, state: None } => {}
            Delta { delete, state } if kind == V1ALPHA1 => {
                deletions.extend(delete);
                additions.extend(state);
            }
            Delta { delete: None, state: Some(state) } if only_replaces(kind, &state) => {
                additions.push(with_head(theirs, &state));
            }
            // talosctl cannot empty a field of such a document and fill it in the same patch.
            Delta { .. } => {
                deletions.push(with_head(ours, &deletion()));
                additions.push((*theirs).clone());
            }
        }
    }
    deletions.append(&mut additions);
    if deletions.is_empty() {
        deletions.push(Node::map([("machine", Node::map([]))]));
    }
    MachineConfig::parse(yaml::render(&deletions))
}

fn documents(config: &MachineConfig) -> Vec<&Node> {
    config.yaml.documents().map(|(_, root)| root).filter(|root| root.is_map()).collect()
}

fn deletion() -> Node {
    Node::map([("$patch", Node::string("delete"))])
}

/// `body` under the keys that identify `document`.
fn with_head(document: &Node, body: &Node) -> Node {
    let head = document.fields().filter(|(key, _)| ["apiVersion", "kind", "name"].contains(key));
    Node::map(head.chain(body.fields()).map(|(key, value)| (key, value.clone())))
}

fn only_replaces(kind: &str, state: &Node) -> bool {
    state.fields().all(|(key, _)| Merge::of(kind, &Path::document(0).key(key)) == Merge::Replace)
}

/// The two halves of a patch for one value.
struct Delta {
    delete: Option<Node>,
    state: Option<Node>,
}

impl Delta {
    fn between(kind: &str, path: &Path, old: &Node, new: &Node) -> Self {
        if old == new {
            return Self { delete: None, state: None };
        }
        let replaces = Merge::of(kind, path) == Merge::Replace;
        if old.is_map() && new.is_map() && !replaces && can_delete_inside(path, old) {
            return Self::of_maps(kind, path, old, new);
        }
        let scalars = old.text().is_some() && new.text().is_some();
        let overwrites = old.is_null() || ((replaces || scalars) && !is_zero(new, path));
        Self { delete: (!overwrites).then(deletion), state: (!new.is_null()).then(|| new.clone()) }
    }

    fn of_maps(kind: &str, path: &Path, old: &Node, new: &Node) -> Self {
        let (mut delete, mut state) = (Vec::new(), Vec::new());
        let [ours, theirs] = [old, new].map(|map| map.fields().collect::<HashMap<_, _>>());
        let gone = old.fields().filter(|(key, _)| !theirs.contains_key(key));
        for (key, _) in gone.chain(new.fields()) {
            let [old, new] =
                [&ours, &theirs].map(|map| map.get(key).copied().unwrap_or(Node::null()));
            let delta = Self::between(kind, &path.key(key), old, new);
            delete.extend(delta.delete.map(|node| (key, node)));
            state.extend(delta.state.map(|node| (key, node)));
        }
        let [delete, state] = [delete, state].map(|map| (!map.is_empty()).then(|| Node::map(map)));
        Self { delete, state }
    }
}

/// talosctl takes a key such as `[fd00::1]:5000` for a list index, and older versions cannot
/// reach into the sections that Talos passes on to Kubernetes unread.
fn can_delete_inside(path: &Path, map: &Node) -> bool {
    let unread = matches!(keys(path).as_slice(), [.., "extraConfig"] | [_, "scheduler", "config"]);
    !unread && !map.fields().any(|(key, _)| key.starts_with('['))
}
