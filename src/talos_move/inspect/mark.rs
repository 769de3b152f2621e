//! Reading and writing a run's mark in a node's META partition.

use futures::future::join_all;

use crate::clients::talos::{Client, Error, kind};
use crate::model::Mark;

/// The keys that Talos leaves to its users, who may have taken some.
const USER_KEYS: [u8; 3] = [0x0e, 0x0d, 0x0c];
const PREFIX: &str = "reip ";

/// Where a node has the mark, or room for it.
#[derive(Debug)]
pub struct Slot {
    /// `None` if the operator uses all the keys.
    key: Option<u8>,
    pub mark: Option<Mark>,
}

pub async fn read(client: &Client) -> Result<Slot, Error> {
    let keys = client.while_present(client.list(kind::META)).await?;
    let value = |key: u8| {
        keys.iter().find(|own| own.id == format!("{key:#04x}")).map(|own| &own.spec.value)
    };
    let ours = USER_KEYS.into_iter().find_map(|key| Some((key, value(key)?.strip_prefix(PREFIX)?)));
    Ok(match ours {
        Some((key, text)) => Slot { key: Some(key), mark: serde_json::from_str(text).ok() },
        None => Slot { key: USER_KEYS.into_iter().find(|key| value(*key).is_none()), mark: None },
    })
}

pub async fn newest<'a>(clients: impl IntoIterator<Item = &'a Client>) -> Option<Mark> {
    let slots = join_all(clients.into_iter().map(read)).await;
    Mark::newest(slots.into_iter().flatten().filter_map(|slot| slot.mark))
}

impl Slot {
    /// Says whether there was room.
    pub async fn write(&self, client: &Client, mark: &Mark) -> Result<bool, Error> {
        let Some(key) = self.key else { return Ok(false) };
        let value = format!("{PREFIX}{}", serde_json::json!(mark));
        client.while_present(client.write_meta(key, value)).await.map(|()| true)
    }
}
