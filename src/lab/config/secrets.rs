//! The secrets of one cluster. Every lab makes new ones.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::lab::host::pki::{Key, Pair, base64, random};

pub struct Secrets {
    pub talos: Pair,
    pub etcd: Pair,
    pub kubernetes: Pair,
    pub aggregator: Pair,
    /// The secrets that are not certificate authorities, by their place in a machine config.
    others: BTreeMap<&'static str, String>,
}

impl Secrets {
    pub fn new() -> Result<Self> {
        let digits = || random::<8>().map(hex::encode);
        let token = || anyhow::Ok(format!("x{:.5}.{}", digits()?, digits()?));
        let encryption = base64(random::<32>()?);
        Ok(Self {
            talos: Pair::authority("talos", Key::ed25519()?)?,
            etcd: Pair::authority("etcd", Key::ecdsa()?)?,
            kubernetes: Pair::authority("kubernetes", Key::ecdsa()?)?,
            aggregator: Pair::authority("front-proxy", Key::ecdsa()?)?,
            others: BTreeMap::from([
                ("machine.token", token()?),
                ("cluster.token", token()?),
                ("cluster.id", base64(random::<32>()?).replace('+', "-").replace('/', "_")),
                ("cluster.secret", base64(random::<32>()?)),
                ("cluster.serviceAccount.key", base64(Key::ecdsa()?.0)),
                ("cluster.secretboxEncryptionSecret", encryption.clone()),
                ("cluster.aescbcEncryptionSecret", encryption),
            ]),
        })
    }

    /// Finds a secret by its place in a machine config, and returns it as it is written there.
    pub fn named(&self, name: &str) -> Result<String> {
        let authority = |place| match place {
            "machine.ca" => Some(&self.talos),
            "cluster.ca" => Some(&self.kubernetes),
            "cluster.aggregatorCA" => Some(&self.aggregator),
            "cluster.etcd.ca" => Some(&self.etcd),
            _ => None,
        };
        match name.rsplit_once('.').and_then(|(place, half)| Some((authority(place)?, half))) {
            Some((pair, "crt")) => Ok(base64(&pair.crt)),
            Some((pair, "key")) => Ok(base64(&pair.key.0)),
            _ if name == "random" => Ok(base64(random::<32>()?)),
            _ => self.others.get(name).cloned().with_context(|| {
                format!("the lab has no secret for `LAB({name})`; `LAB(random)` fits anywhere")
            }),
        }
    }

    /// Reads a config or a patch of a scenario, and fills the lab's secrets into its blanks.
    pub fn fill(&self, file: &Path) -> Result<String> {
        let read = || {
            let text = fs::read_to_string(file)?;
            let mut pieces = text.split("LAB(");
            let mut filled = pieces.next().unwrap_or_default().to_owned();
            for piece in pieces {
                let (name, rest) = piece.split_once(')').context("a `LAB(` is never closed")?;
                let secret = match name.strip_suffix(".pem") {
                    Some(name) => {
                        let pem = String::from_utf8(BASE64_STANDARD.decode(self.named(name)?)?)?;
                        serde_json::to_string(&pem)?
                    }
                    None => self.named(name)?,
                };
                filled.extend([&secret, rest]);
            }
            anyhow::Ok(filled)
        };
        read().with_context(|| file.display().to_string())
    }
}
