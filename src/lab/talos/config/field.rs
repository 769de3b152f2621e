//! Typed access to a parsed document, with the path in every error.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use ipnet::IpNet;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

#[derive(Clone, Debug)]
pub struct Field<'a> {
    pub value: &'a Value,
    pub path: String,
}

impl<'a> Field<'a> {
    pub fn root(value: &'a Value) -> Self {
        Self { value, path: String::new() }
    }

    /// Follows dotted keys. What is missing is null.
    pub fn at(&self, keys: &str) -> Self {
        let value = keys.split('.').fold(self.value, |value, key| &value[key]);
        Self { value, path: format!("{}.{keys}", self.path) }
    }

    pub fn is_set(&self) -> bool {
        !self.value.is_null()
    }

    /// The value at `keys`, or the type's default.
    pub fn get<T: DeserializeOwned + Default>(&self, keys: &str) -> Result<T> {
        Ok(self.optional(keys)?.unwrap_or_default())
    }

    /// An empty string counts as unset, as it does in Go.
    pub fn optional<T: DeserializeOwned>(&self, keys: &str) -> Result<Option<T>> {
        let Self { value, path } = self.at(keys);
        if value == "" { Ok(None) } else { Option::deserialize(value).context(path) }
    }

    pub fn require<T: DeserializeOwned>(&self, keys: &str) -> Result<T> {
        self.optional(keys)?.with_context(|| format!("{} is required", self.at(keys).path))
    }

    pub fn items(&self, keys: &str) -> Result<Vec<Self>> {
        let Self { value, path } = self.at(keys);
        match value {
            Value::Null => Ok(Vec::new()),
            Value::Array(items) => {
                Ok(items.iter().map(|value| Self { value, path: format!("{path}[]") }).collect())
            }
            _ => bail!("{path} must be a list"),
        }
    }

    /// One required field of every item of a list.
    pub fn each<T: DeserializeOwned>(&self, list: &str, key: &str) -> Result<Vec<T>> {
        self.items(list)?.iter().map(|item| item.require(key)).collect()
    }

    /// Go's notation, as far as configs use it: `90s`, `2m0s`, `1h`.
    pub fn duration(&self, keys: &str) -> Result<Option<Duration>> {
        let Some(text) = self.optional::<String>(keys)? else { return Ok(None) };
        let parsed = text.parse::<jiff::SignedDuration>().with_context(|| self.at(keys).path)?;
        Ok(Some(parsed.unsigned_abs()).filter(|duration| !duration.is_zero()))
    }
}

/// A subnet, or a bare address as a subnet of one.
pub fn net_or_address(text: &str) -> Result<IpNet> {
    let parsed = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    parsed.with_context(|| format!("{text:?} is not a valid address or subnet"))
}
