//! Requests that are not about an object's content: evictions and tokens.

use http::Method;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Client, Error, Resource, Write};
use crate::model::object::Id;

#[derive(Clone, Serialize, Deserialize)]
pub struct Token {
    token: String,
    #[serde(rename = "expirationTimestamp")]
    pub expires: Timestamp,
}

impl std::fmt::Debug for Token {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Token").field("expires", &self.expires).finish_non_exhaustive()
    }
}

impl Client {
    /// Says why not, if a disruption budget or a webhook does not let it go. One that is gone already
    /// has nothing against it.
    pub async fn evict(&self, pod: &Id, uid: &str, write: Write) -> Result<Option<String>, Error> {
        let path = format!("{}/eviction", Resource::core("Pod", "pods", true).item(pod));
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": pod.namespace, "name": pod.name},
            "deleteOptions": {"preconditions": {"uid": uid}},
        });
        match self.send(Method::POST, &path, &write.query(), Some(&eviction)).await {
            Ok(_) | Err(Error::NotFound(_) | Error::Conflict(_)) => Ok(None),
            Err(Error::NotNow(why) | Error::Denied(why)) => Ok(Some(why)),
            Err(error) => Err(error),
        }
    }

    /// For the server's own audience, as a pod's is.
    pub async fn issue_token(&self, account: &Id, life: SignedDuration) -> Result<Token, Error> {
        let accounts = Resource::core("ServiceAccount", "serviceaccounts", true);
        let request = json!({
            "apiVersion": "authentication.k8s.io/v1",
            "kind": "TokenRequest",
            "spec": {"expirationSeconds": life.as_secs()},
        });
        let path = format!("{}/token", accounts.item(account));
        let reply = self.send(Method::POST, &path, &[], Some(&request)).await?;
        reply.get("/status").ok_or(Error::Garbled("it holds no token".into()))
    }

    pub async fn accepts(&self, token: &Token) -> Result<bool, Error> {
        let review = json!({
            "apiVersion": "authentication.k8s.io/v1",
            "kind": "TokenReview",
            "spec": {"token": token.token},
        });
        let path = "/apis/authentication.k8s.io/v1/tokenreviews";
        let reply = self.send(Method::POST, path, &[], Some(&review)).await?;
        Ok(reply.get("/status/authenticated").unwrap_or(false))
    }
}
