//! Finding and reading the operator's talosconfig.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{env, fmt, fs};

use anyhow::{Context as _, anyhow, bail, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Credentials;
use crate::model::{Host, NetError, TALOS_PORT, Url};

const SIZE_LIMIT: u64 = 16 << 20;

/// One context of a talosconfig.
#[derive(Clone, Debug)]
pub struct Talosconfig {
    pub path: PathBuf,
    pub context: String,
    pub endpoints: Vec<Target>,
    pub nodes: Vec<Target>,
    pub credentials: Credentials,
    /// Base64 of PEM, as in the `machine.ca.crt` of its cluster.
    pub ca: String,
}

/// Somewhere to dial: a host, `host:port` or a URL.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    pub host: Host,
    pub port: u16,
}

impl From<std::net::IpAddr> for Target {
    fn from(address: std::net::IpAddr) -> Self {
        Self { host: Host::Address(address), port: TALOS_PORT }
    }
}

impl FromStr for Target {
    type Err = NetError;

    fn from_str(text: &str) -> Result<Self, NetError> {
        if text.contains("://") {
            let url: Url = text.parse()?;
            let usual = if text.starts_with("https://") { 443 } else { TALOS_PORT };
            return Ok(Self { host: url.host().clone(), port: url.port().unwrap_or(usual) });
        }
        let (host, port) = Host::with_port(text.trim())?;
        Ok(Self { host, port: port.unwrap_or(TALOS_PORT) })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.host, self.port) {
            (host, TALOS_PORT) => host.fmt(f),
            (Host::Address(address), port) => std::net::SocketAddr::new(*address, port).fmt(f),
            (Host::Name(name), port) => write!(f, "{name}:{port}"),
        }
    }
}

#[derive(Deserialize)]
struct File {
    context: Option<String>,
    contexts: Option<BTreeMap<String, Context>>,
}

#[derive(Deserialize)]
struct Context {
    target: Option<String>,
    endpoints: Option<Vec<String>>,
    nodes: Option<Vec<String>>,
    ca: Option<String>,
    crt: Option<String>,
    key: Option<String>,
    auth: Option<Auth>,
}

#[derive(Deserialize)]
struct Auth {
    siderov1: Option<IgnoredAny>,
}

impl Talosconfig {
    /// Reads `path`, else the file that talosctl would read.
    pub fn load(path: Option<&Path>, context: Option<&str>) -> anyhow::Result<Self> {
        let path = match path {
            Some(path) => path.to_owned(),
            None => Self::usual_path()?,
        };
        Self::read(&path, context).with_context(|| format!("talosconfig {}", path.display()))
    }

    /// Unlike talosctl, a mistyped `$TALOSCONFIG` does not fall through to another cluster's file.
    pub fn usual_path() -> anyhow::Result<PathBuf> {
        if let Some(path) = env::var_os("TALOSCONFIG").filter(|path| !path.is_empty()) {
            return Ok(path.into());
        }
        let home = env::var_os("TALOS_HOME").map(PathBuf::from).filter(|home| home.is_absolute());
        let home = home.or_else(|| env::home_dir().map(|home| home.join(".talos")));
        let in_pod = PathBuf::from("/var/run/secrets/talos.dev/config");
        let mut candidates = home.map(|home| home.join("config")).into_iter().chain([in_pod]);
        candidates
            .find(|path| path.exists())
            .context("found no talosconfig: pass --talosconfig FILE or set TALOSCONFIG")
    }

    fn read(path: &Path, context: Option<&str>) -> anyhow::Result<Self> {
        ensure!(
            fs::metadata(path)?.len() <= SIZE_LIMIT,
            "larger than 16 MiB; is it the right file?"
        );
        let bytes = fs::read(path)?;
        let (text, _) = crate::model::text::decode(&bytes)?;
        let text = text.trim_start_matches('\u{feff}');
        // The parser's message may quote a key, so only the place is kept.
        let file: File = serde_saphyr::from_str(text).map_err(|error| {
            let place = error.location().map(|at| format!(" at line {}", at.line()));
            anyhow!("not a valid talosconfig{}", place.unwrap_or_default())
        })?;
        let mut contexts = file.contexts.unwrap_or_default();
        ensure!(!contexts.is_empty(), "has no contexts; is it the right file?");
        let name = context.map(str::to_owned).or(file.context).unwrap_or_default();
        let Some(chosen) = contexts.remove(&name) else {
            let known: Vec<_> = contexts.into_keys().collect();
            bail!("has no context {name:?}. Choose one with --context: {}", known.join(", "));
        };
        if chosen.auth.is_some_and(|auth| auth.siderov1.is_some()) {
            bail!(
                "context {name:?} goes through Omni, which owns the machine configs: change the addresses there"
            );
        }
        let (Some(ca), Some(crt), Some(key)) = (&chosen.ca, &chosen.crt, &chosen.key) else {
            bail!("context {name:?} needs `ca`, `crt` and `key`");
        };
        let endpoints = chosen.endpoints.into_iter().flatten().chain(chosen.target);
        Ok(Self {
            path: path.to_owned(),
            credentials: Credentials::new(ca, crt, key)?,
            ca: ca.clone(),
            endpoints: targets(endpoints)?,
            nodes: targets(chosen.nodes.into_iter().flatten())?,
            context: name,
        })
    }
}

fn targets(texts: impl Iterator<Item = String>) -> anyhow::Result<Vec<Target>> {
    let given = texts.filter(|text| !text.is_empty());
    given.map(|text| text.parse().with_context(|| format!("{text:?}"))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error_of(text: &str) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, text).unwrap();
        format!("{:#}", Talosconfig::read(file.path(), None).unwrap_err())
    }

    #[test]
    fn endpoints_take_every_form_that_talosctl_takes() {
        let shown = |text: &str| text.parse::<Target>().unwrap().to_string();
        assert_eq!(shown("10.0.0.1"), "10.0.0.1");
        assert_eq!(shown("fd00::1"), "fd00::1");
        assert_eq!(shown("[fd00::1]:50001"), "[fd00::1]:50001");
        assert_eq!(shown("https://talos.example.test"), "talos.example.test:443");
    }

    #[test]
    fn omni_is_refused() {
        let error = error_of("context: a\ncontexts: {a: {auth: {siderov1: {identity: x}}}}");
        assert!(error.contains("Omni"), "{error}");
    }

    #[test]
    fn an_unknown_context_lists_the_known() {
        let error = error_of("context: c\ncontexts: {a: {}, b: {}}");
        assert!(error.ends_with("--context: a, b"), "{error}");
    }

    #[test]
    fn errors_never_quote_the_file() {
        for text in [
            "context: a\ncontexts:\n  a: c2VjcmV0\n",
            "context: a\ncontexts:\n  a: {ca: c2VjcmV0, crt: c2VjcmV0, key: c2VjcmV0}\n",
        ] {
            assert!(!error_of(text).contains("c2VjcmV0"));
        }
    }
}
