//! What a scenario needs to stand for a real cluster: that cluster's own configs and ports, and the
//! servers around it.

mod outside;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

pub use outside::{Balancer, Outside};

use super::Scenario;
use super::generate::Secrets;
use super::net::{Device, Mac};

/// The folder of a scenario in which its mapping's patches lie.
pub const PATCHES: &str = "patches";

/// A network port as a config sees it. All ports of a machine lead to its one cable.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Nic {
    pub name: String,
    /// The cable's own, if empty.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub mac: String,
}

impl Nic {
    /// At least one, and each with a MAC address.
    pub(super) fn all(listed: &[Self], cable: Mac) -> Vec<Self> {
        let only = [Self { name: Device::Wire.name().into(), mac: String::new() }];
        let complete = |Self { name, mac }: &Self| Self {
            name: name.clone(),
            mac: if mac.is_empty() { cable.to_string() } else { mac.to_lowercase() },
        };
        if listed.is_empty() { &only } else { listed }.iter().map(complete).collect()
    }
}

/// Fails unless the programs are there that a lab with Kubernetes needs.
pub fn find_kubernetes() -> Result<()> {
    super::kubernetes::Programs::find().map(drop)
}

/// What stands for the secret at a place in a machine config, until a lab fills in its own.
pub fn blank(place: &str) -> String {
    const AUTHORITIES: [&str; 4] =
        ["machine.ca", "cluster.ca", "cluster.aggregatorCA", "cluster.etcd.ca"];
    const SHARED: [&str; 7] = [
        "machine.token",
        "cluster.token",
        "cluster.id",
        "cluster.secret",
        "cluster.serviceAccount.key",
        "cluster.secretboxEncryptionSecret",
        "cluster.aescbcEncryptionSecret",
    ];
    // The documents of Talos 1.14 hold PEM as it is.
    let pem = match place.split('[').next().unwrap_or(place) {
        "KubeAPIServerCAConfig.issuingCA.cert" | "KubeAPIServerCAConfig.acceptedCAs" => {
            "cluster.ca.crt"
        }
        "KubeAPIServerCAConfig.issuingCA.key" => "cluster.ca.key",
        "KubeServiceAccountConfig.issuer.privateKey" => "cluster.serviceAccount.key",
        _ => "",
    };
    if !pem.is_empty() {
        return format!("LAB({pem}.pem)");
    }
    let holder = place.strip_suffix(".crt").or(place.strip_suffix(".key"));
    let is_known = SHARED.contains(&place) || holder.is_some_and(|it| AUTHORITIES.contains(&it));
    format!("LAB({})", if is_known { place } else { "random" })
}

/// Reads a config or a patch of a scenario, and fills the lab's secrets into its blanks.
pub(super) fn fill(file: &Path, secrets: &Secrets) -> Result<String> {
    let read = || {
        let text = fs::read_to_string(file)?;
        let mut pieces = text.split("LAB(");
        let mut filled = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let (name, rest) = piece.split_once(')').context("a `LAB(` is never closed")?;
            let secret = match name.strip_suffix(".pem") {
                Some(name) => {
                    let pem = String::from_utf8(BASE64_STANDARD.decode(secrets.named(name)?)?)?;
                    serde_json::to_string(&pem)?
                }
                None => secrets.named(name)?,
            };
            filled.extend([&secret, rest]);
        }
        anyhow::Ok(filled)
    };
    read().with_context(|| file.display().to_string())
}

pub(super) fn machine_config(
    scenario: &Scenario,
    file: &Path,
    secrets: &Secrets,
) -> Result<String> {
    let config = fill(&Path::new(&scenario.source).join(file), secrets)?;
    ensure!(
        config.contains(&secrets.named("machine.ca.crt")?),
        "{} must leave its secrets to the lab, as in `crt: LAB(machine.ca.crt)`. `reip rehearse \
         MAPPING --from DIR --save DIR` writes such files",
        file.display()
    );
    Ok(config)
}

/// Puts the scenario's patches where its mapping looks for them.
pub(super) fn place_patches(scenario: &Scenario, mapping: &Path, secrets: &Secrets) -> Result<()> {
    let Ok(patches) = fs::read_dir(Path::new(&scenario.source).join(PATCHES)) else {
        return Ok(());
    };
    let folder = mapping.with_file_name(PATCHES);
    fs::create_dir(&folder)?;
    for patch in patches {
        let patch = patch?;
        fs::write(folder.join(patch.file_name()), fill(&patch.path(), secrets)?)?;
    }
    Ok(())
}
