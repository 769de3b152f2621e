//! What talhelper makes each node's config from.

use std::net::IpAddr;
use std::ops::Range;
use std::path::Path;

use super::source::{Source, TALCONFIG_NAMES, name};
use super::words::Words;
use crate::files::TextFile;
use crate::model::Url;
use crate::model::yaml::{Node, Yaml};

/// One entry of `nodes`.
pub struct Machine {
    pub hostname: String,
    pub addresses: Vec<IpAddr>,
    pub is_control_plane: bool,
    /// It may come from an encrypted variable, and is never shown.
    pub endpoint: Option<Url>,
    /// Its own settings, those that it inherits, and the patches that reach it.
    pub words: Words,
}

fn parse(path: &Path, text: &str) -> Option<Node> {
    let yaml = TALCONFIG_NAMES.contains(&name(path)).then(|| Yaml::parse(text.to_owned()))?.ok()?;
    yaml.documents().next().map(|(_, root)| root.clone())
}

/// Where a talconfig.yaml has its endpoint, unless that comes from a variable.
pub fn endpoint_in(path: &Path, text: &str) -> Option<Range<usize>> {
    let root = parse(path, text)?;
    let (url, span) = (root.at("endpoint").parsed::<Url>()?, root.field("endpoint")?.span());
    let start = span.start + text.get(span)?.find(url.as_str())?;
    Some(start..start + url.as_str().len())
}

/// `None` unless `talconfig` is one, and lists nodes.
pub fn machines(talconfig: &Source, sources: &[Source]) -> Option<Vec<Machine>> {
    let (root, folder) = (parse(&talconfig.path, &talconfig.text)?, talconfig.path.parent()?);
    let is_env = |it: &&Source| it.path.parent() == Some(folder) && it.name().starts_with("talenv");
    let mut variables = Vec::new();
    for yaml in sources.iter().filter(is_env).flat_map(|env| Yaml::parse(env.text.clone())) {
        let fields = yaml.documents().flat_map(|(_, root)| root.fields());
        variables
            .extend(fields.filter_map(|(key, it)| Some((format!("${{{key}}}"), it.parsed()?))));
    }
    let reader = Reader { folder, sources, variables };
    let nodes = root.at("nodes").items();
    let is_marked = |node: &Node| node.at("controlPlane").is_true();
    // Where no mark can be read, any node may be a control plane.
    let has_marks = nodes.iter().any(is_marked);
    let machines = nodes.iter().map(|it| reader.machine(&root, it, is_marked(it) || !has_marks));
    Some(Vec::from_iter(machines)).filter(|machines| !machines.is_empty())
}

struct Reader<'a> {
    folder: &'a Path,
    sources: &'a [Source],
    variables: Vec<(String, String)>,
}

impl Reader<'_> {
    fn machine(&self, root: &Node, node: &Node, is_control_plane: bool) -> Machine {
        let group = root.at(if is_control_plane { "controlPlane" } else { "worker" });
        let shared =
            root.fields().filter(|(key, _)| !["nodes", "controlPlane", "worker"].contains(key));
        let inherited = group.fields().filter(|(key, _)| match *key {
            "patches" => !node.at("overridePatches").is_true(),
            key => !node.at(key).is_set(),
        });
        let own = node.fields();
        let own = own.filter(|(key, _)| *key != "hostname" || !node.at("ignoreHostname").is_true());
        let mut words = Words::of("");
        for (key, value) in shared.chain(inherited).chain(own) {
            words.add(key);
            self.read(value, &mut words);
        }
        let field = |key| self.expand(node.at(key).text().unwrap_or_default());
        let addresses = field("ipAddress").split(',').flat_map(|it| it.trim().parse()).collect();
        let endpoint = root.at("endpoint").text().and_then(|url| self.expand(url).parse().ok());
        Machine { hostname: field("hostname"), addresses, is_control_plane, endpoint, words }
    }

    fn read(&self, node: &Node, words: &mut Words) {
        for (key, value) in node.fields() {
            words.add(key);
            self.read(value, words);
        }
        node.items().iter().for_each(|item| self.read(item, words));
        let text = self.expand(node.text().unwrap_or_default());
        let file = text.strip_prefix('@').and_then(|path| self.file(path));
        words.add(&file.map_or(text, |file| self.expand(&file)));
    }

    /// A file that was read already is rewritten and decrypted.
    fn file(&self, path: &str) -> Option<String> {
        let path = self.folder.join(path).canonicalize().ok().filter(|path| path.is_file())?;
        match self.sources.iter().find(|source| source.path == path) {
            Some(source) => Some(source.text.clone()),
            None => Some(TextFile::read(&path).ok()?.text().to_owned()),
        }
    }

    fn expand(&self, text: &str) -> String {
        self.variables.iter().fold(text.to_owned(), |text, (name, value)| text.replace(name, value))
    }
}
