//! Points a kubeconfig at another API server.

use super::ConfigError;
use crate::model::Url;
use crate::model::yaml::{Node, Path, Yaml};

/// Where an entry has the certificates that it trusts.
#[derive(Clone, Copy, Debug)]
pub enum Authority<'a> {
    /// In base64.
    Data(&'a str),
    File(&'a str),
}

/// Replaces the servers of the chosen clusters. All other bytes stay.
pub fn replace_servers(
    kubeconfig: &str,
    is_chosen: impl Fn(Authority<'_>) -> bool,
    replace: impl Fn(&Url) -> Option<Url>,
) -> Result<String, ConfigError> {
    let mut yaml = Yaml::parse(kubeconfig.to_owned())?;
    let clusters = Path::document(0).key("clusters");
    let moved = |(index, entry): (usize, &Node)| {
        let text = |key| entry.at("cluster").at(key).text();
        let authority = (text("certificate-authority-data").map(Authority::Data))
            .or(text("certificate-authority").map(Authority::File))?;
        let new = replace(&text("server")?.parse().ok()?).filter(|_| is_chosen(authority))?;
        Some((clusters.index(index).at("cluster.server"), Node::string(new)))
    };
    let entries = yaml.get(&clusters).items().iter().enumerate();
    for (path, server) in entries.filter_map(moved).collect::<Vec<_>>() {
        yaml.set(&path, &server)?;
    }
    Ok(yaml.text().to_owned())
}
