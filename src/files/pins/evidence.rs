//! Which pins a repository needs, and which of them its files have.

use std::collections::BTreeSet;
use std::path::Path;

use super::recorded::recorded;
use super::{FOLDER, Form, HOSTNAME, ISSUER, Pin, is_patch};
use crate::files::Request;
use crate::files::talos::has_section;
use crate::mapping::Mapping;
use crate::model::{Host, TOKEN_FLAGS, Url};
use crate::state::StoreError;

/// What some files say about the pins.
#[derive(Debug, Default)]
pub struct Evidence {
    /// Machine configs are, or are generated from, these files.
    configures_talos: bool,
    /// A tool or a template generates them, so reip cannot add a setting there.
    pub is_generated: bool,
    /// The cluster endpoints before the move.
    endpoints: BTreeSet<String>,
    flags: BTreeSet<&'static str>,
    hostnames: BTreeSet<String>,
    /// The kinds of patch in [`FOLDER`] that other files refer to.
    referred_to: BTreeSet<&'static str>,
}

impl Evidence {
    pub fn add(&mut self, other: Self) {
        self.configures_talos |= other.configures_talos;
        self.is_generated |= other.is_generated;
        self.endpoints.extend(other.endpoints);
        self.flags.extend(other.flags);
        self.hostnames.extend(other.hostnames);
        self.referred_to.extend(other.referred_to);
    }
}

pub struct Pins<'a> {
    mapping: &'a Mapping,
    /// What the state file shows, if there is one of this move.
    recorded: Option<BTreeSet<Pin>>,
}

impl<'a> Pins<'a> {
    /// A state file that cannot be read gives an error beside what is known without it.
    pub fn new(request: &Request<'a>) -> (Self, Option<StoreError>) {
        let recorded = request.first_folder().map_or(Ok(None), |_| recorded(request));
        let mapping = request.mapping;
        match recorded {
            Ok(recorded) => (Self { mapping, recorded }, None),
            Err(StoreError::Absent(_) | StoreError::OtherKind { .. }) => {
                (Self { mapping, recorded: None }, None)
            }
            Err(error) => (Self { mapping, recorded: None }, Some(error)),
        }
    }

    /// Reads the pins from `text`, which is a file after its rewrite or decryption. The old cluster
    /// endpoint comes from `stored`, the file as it is on disk, so an encrypted one is never shown.
    pub fn evidence(&self, path: &Path, text: &str, stored: &str, is_rewritten: bool) -> Evidence {
        let mut evidence = self.find_pins(path, text);
        self.find_endpoints(stored, is_rewritten, &mut evidence);
        evidence
    }

    fn find_pins(&self, path: &Path, text: &str) -> Evidence {
        let mut evidence = Evidence::default();
        // A patch does nothing until something refers to it.
        if is_patch(path) {
            return evidence;
        }
        let lines = |word: &'static str| {
            let text = if text.contains(word) { text } else { "" };
            text.lines()
                .filter(move |line| line.contains(word) && !line.trim_start().starts_with('#'))
        };
        evidence.is_generated = generates_configs(path, text);
        evidence.configures_talos = evidence.is_generated || has_config(text);
        let names_its_issuer = text.contains("kind: KubeServiceAccountConfig");
        let is_for_api_server = text.contains("apiServer") || text.contains("KubeAPIServerConfig");
        let has_url = |flag| {
            let mut pins = self.recorded.iter().flatten();
            pins.all(|pin| !matches!(pin, Pin::Issuer { flags, .. } if flags.get(flag).is_some_and(|url| !text.contains(url))))
        };
        let is_set = |flag: &&'static str| {
            (names_its_issuer || is_for_api_server && lines(flag).next().is_some())
                && has_url(*flag)
        };
        evidence.flags = TOKEN_FLAGS.into_iter().filter(is_set).collect();
        let words = lines(HOSTNAME)
            .flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && !"-._".contains(c)));
        evidence.hostnames = words.filter(|_| self.recorded.is_some()).map(str::to_owned).collect();
        for file in lines(FOLDER).flat_map(|line| line.split(FOLDER).skip(1)) {
            let named = [ISSUER, HOSTNAME]
                .into_iter()
                .find(|kind| file.trim_start_matches('/').starts_with(kind));
            evidence.referred_to.extend(named.map_or(vec![ISSUER, HOSTNAME], |kind| vec![kind]));
        }
        evidence
    }

    /// Notes the cluster endpoint that a file had before the move, whether it has been rewritten or
    /// not. `is_rewritten` tells the two apart after a swap.
    fn find_endpoints(&self, text: &str, is_rewritten: bool, evidence: &mut Evidence) {
        let text = if text.contains(":6443") && self.recorded.is_none() { text } else { "" };
        for line in text.lines().filter(|line| !line.trim_start().starts_with('#')) {
            let Some((key, rest)) =
                line.find("https://").and_then(|start| line.split_at_checked(start))
            else {
                continue;
            };
            let key = key.to_lowercase();
            let is_endpoint = key.contains("gen config")
                || key.contains("endpoint")
                    && (evidence.configures_talos || key.contains("cluster"));
            let url = rest.split(|c: char| c.is_whitespace() || "\"',".contains(c)).next();
            let url = url
                .and_then(|url| url.parse::<Url>().ok())
                .filter(|url| is_endpoint && url.port() == Some(6443));
            evidence.endpoints.extend(url.and_then(|url| self.former(&url, is_rewritten)));
        }
    }

    /// What an endpoint was before the move, if the move changes it.
    fn former(&self, url: &Url, is_rewritten: bool) -> Option<String> {
        if self.mapping.endpoint().is_some_and(|new| new != url) && !is_rewritten {
            return Some(url.to_string());
        }
        let Host::Address(address) = *url.host() else { return None };
        match self.mapping.address(address) {
            Some(_) if !is_rewritten => Some(url.to_string()),
            _ => Some(url.as_str().replacen(
                &address.to_string(),
                &self.mapping.origin(address)?.to_string(),
                1,
            )),
        }
    }

    /// What the repository at `root` lacks.
    pub fn missing(&self, root: &Path, evidence: &Evidence) -> Vec<Pin> {
        // Several endpoints mean several clusters, and reip cannot tell which needs which patch.
        let only = evidence.endpoints.first().filter(|_| evidence.endpoints.len() == 1);
        let assumed = only.map(|url| Pin::Issuer {
            flags: TOKEN_FLAGS.map(|flag| (flag, url.clone())).into(),
            form: Form::V1alpha1,
        });
        let lacking = |mut pin: Pin| {
            let is_given =
                evidence.referred_to.contains(pin.name()) && root.join(pin.file()).is_file();
            let is_set = match &mut pin {
                Pin::Issuer { flags, .. } => {
                    flags.retain(|flag, _| !evidence.flags.contains(flag));
                    flags.is_empty()
                }
                Pin::Hostname { name, .. } => evidence.hostnames.contains(name),
            };
            (evidence.configures_talos && !is_set && !is_given).then_some(pin)
        };
        self.recorded.iter().flatten().cloned().chain(assumed).filter_map(lacking).collect()
    }

    /// What cannot be known about the pins without the state file.
    pub fn caveat(&self, evidence: &Evidence) -> Option<String> {
        let lacks_issuer =
            evidence.flags.len() < TOKEN_FLAGS.len() && !evidence.referred_to.contains(ISSUER);
        let unknown = match evidence.endpoints.len() {
            1 if lacks_issuer => {
                "the old cluster endpoint is assumed from the files, and hostnames are not checked"
            }
            _ if lacks_issuer => {
                "reip cannot tell whether the token issuer or any hostname needs a patch"
            }
            _ => "reip cannot tell whether any hostname needs a patch",
        };
        (self.recorded.is_none() && evidence.configures_talos).then(|| {
            format!("without the move's state file, {unknown}; pass --state FILE after the move")
        })
    }
}

fn generates_configs(path: &Path, text: &str) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with("talconfig")
        || text.contains("talos_machine_configuration")
        || text.contains("talosctl gen config")
}

fn has_config(text: &str) -> bool {
    has_section(text, "machine:")
        || has_section(text, "cluster:") && text.contains(" controlPlane:")
}
