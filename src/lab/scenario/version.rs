//! The Talos release that a lab pretends to be.

use derive_more::Display;
use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Display)]
#[serde(try_from = "String")]
#[display("v1.{minor}.{patch}")]
pub struct Version {
    pub minor: u8,
    pub patch: u8,
}

impl Default for Version {
    fn default() -> Self {
        Self { minor: 12, patch: 6 }
    }
}

impl TryFrom<String> for Version {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parse = || {
            let (minor, patch) = text.strip_prefix("v1.")?.split_once('.')?;
            Some(Self { minor: minor.parse().ok()?, patch: patch.parse().ok()? })
        };
        let known = parse().filter(|version| (7..=14).contains(&version.minor));
        known.ok_or_else(|| format!("the lab plays Talos v1.7.x to v1.14.x, not {text:?}"))
    }
}
