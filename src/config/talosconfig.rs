//! Points a talosconfig at the nodes' new addresses.

use std::net::IpAddr;

use super::ConfigError;
use super::find::host_of_url;
use crate::model::yaml::{Node, Path, Yaml};

/// Replaces addresses among the endpoints and nodes of one context. All other bytes stay.
pub fn replace_hosts_in_context(
    talosconfig: &str,
    context: &str,
    replace: impl Fn(IpAddr) -> Option<IpAddr>,
) -> Result<String, ConfigError> {
    let mut yaml = Yaml::parse(talosconfig.to_owned())?;
    let root = Path::document(0).key("contexts").key(context);
    if !yaml.get(&root).is_map() {
        return Err(ConfigError::NoSuchContext(context.to_owned()));
    }
    let mut hosts = vec![root.key("target")];
    for list in ["endpoints", "nodes"].map(|key| root.key(key)) {
        hosts.extend((0..yaml.get(&list).items().len()).map(|index| list.index(index)));
    }
    // Decide first: two of these may share an anchor, and nothing must move twice.
    let moved = |path: &Path| {
        let mut text = yaml.get(path).text()?.to_owned();
        let (range, old) = host_of_url(&text)?;
        let new = replace(old).filter(|new| *new != old)?;
        text.replace_range(range, &new.to_string());
        Some((path.clone(), Node::string(text)))
    };
    for (path, host) in hosts.iter().filter_map(moved).collect::<Vec<_>>() {
        yaml.set(&path, &host)?;
    }
    Ok(yaml.text().to_owned())
}
