//! Gives the `networkInterfaces` of a talconfig.yaml the mapping's VLAN and VIP.
//!
//! They have the shape of a machine config's, so each list is put into one and edited as a move
//! edits it. That is why the next apply finds nothing to change.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;

use ipnet::IpNet;

use super::talhelper::{self, Variables};
use crate::config::{self, ConfigError, MachineConfig};
use crate::mapping::Mapping;
use crate::model::yaml::{self, Node, Yaml, YamlError};

const KEY: &str = "networkInterfaces";
const IN_CONFIG: &str = "machine.network.interfaces";

/// A talconfig.yaml with changed interfaces.
pub struct Edited {
    pub text: String,
    /// Fit to be shown.
    pub diff: String,
}

/// `text` and `variables` have their new addresses already. `None` if nothing changes.
pub fn edit(
    path: &Path,
    text: &str,
    variables: &Variables,
    mapping: &Mapping,
) -> Result<Option<Edited>, ConfigError> {
    let Some(root) = talhelper::parse(path, text) else { return Ok(None) };
    let (mut yaml, mut diff, top) =
        (Yaml::parse(text.to_owned())?, String::new(), yaml::Path::document(0));
    let nodes = root.at("nodes").items().iter().enumerate();
    let nodes = nodes.map(|(index, node)| {
        (top.at("nodes").index(index), node, node.at("controlPlane").is_true())
    });
    let groups = [("controlPlane", true), ("worker", false)];
    let groups =
        groups.map(|(key, is_control_plane)| (top.at(key), root.at(key), is_control_plane));
    for (owner, node, is_control_plane) in nodes.chain(groups) {
        let (place, old) = (owner.at(KEY), node.at(KEY));
        let Some(new) = changed(old, is_control_plane, variables, mapping)? else { continue };
        let [before, after] = [old, &new].map(|list| as_config(list, is_control_plane));
        diff += &format!("# {place}\n{}", config::diff(&before?, &after?));
        let before = yaml.clone();
        update(&mut yaml, &place, &new)?;
        yaml.keep_comments_of(&before)?;
    }
    Ok((!diff.is_empty()).then(|| Edited { text: yaml.text().to_owned(), diff }))
}

/// Changes only the keys that differ, so that the others keep their comments and quotes.
fn update(yaml: &mut Yaml, place: &yaml::Path, new: &Node) -> Result<(), YamlError> {
    let old = yaml.get(place).clone();
    if old.is_map() && new.is_map() {
        new.fields().try_for_each(|(key, value)| update(yaml, &place.key(key), value))?;
        let mut gone = old.fields().filter(|(key, _)| new.field(key).is_none());
        gone.try_for_each(|(key, _)| yaml.remove(&place.key(key)))
    } else if old.is_list() && new.is_list() && old.items().len() == new.items().len() {
        let mut items = new.items().iter().enumerate();
        items.try_for_each(|(index, item)| update(yaml, &place.index(index), item))
    } else {
        yaml.set(place, new)
    }
}

/// A list in which a variable is unknown stays, since its routes could end up on the wrong link.
fn changed(
    list: &Node,
    is_control_plane: bool,
    variables: &Variables,
    mapping: &Mapping,
) -> Result<Option<Node>, ConfigError> {
    let (mut written, mut is_known) = (BTreeMap::new(), true);
    let expanded = with_texts(list, &mut |text| {
        let value = Some(variables.expand(text)).filter(|value| value != text);
        is_known &= !value.as_deref().unwrap_or(text).contains("${");
        // In the spelling that an edit writes, so that each is recognised afterwards.
        let value = value.and_then(|value| canonical(&value))?;
        written.insert(value.clone(), text.to_owned());
        Some(value)
    });
    if !is_known || !list.is_set() {
        return Ok(None);
    }
    let old = as_config(&expanded, is_control_plane)?;
    let new = old.with_links_for(mapping)?;
    let result = Yaml::parse(new.text().to_owned())?;
    let list = result.get(&yaml::Path::document(0).at(IN_CONFIG));
    Ok((new != old).then(|| with_texts(list, &mut |text| written.get(text).cloned())))
}

fn canonical(text: &str) -> Option<String> {
    let net = text.parse::<IpNet>().ok().map(|net| net.to_string());
    net.or_else(|| Some(text.parse::<IpAddr>().ok()?.to_string()))
}

/// A copy in which some texts are replaced.
pub(super) fn with_texts(node: &Node, replace: &mut dyn FnMut(&str) -> Option<String>) -> Node {
    match node.text() {
        Some(text) => replace(text).map_or_else(|| node.clone(), Node::string),
        None if node.is_list() => {
            Node::list(node.items().iter().map(|item| with_texts(item, replace)))
        }
        None if node.is_map() => {
            Node::map(node.fields().map(|(key, value)| (key, with_texts(value, replace))))
        }
        None => node.clone(),
    }
}

pub(super) fn as_config(
    interfaces: &Node,
    is_control_plane: bool,
) -> Result<MachineConfig, ConfigError> {
    let kind = Node::string(if is_control_plane { "controlplane" } else { "worker" });
    let network = Node::map([("interfaces", interfaces.clone())]);
    let root = Node::map([("machine", Node::map([("type", kind), ("network", network)]))]);
    MachineConfig::parse(yaml::render(&[root]))
}
