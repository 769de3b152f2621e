//! Requests that are not about an object's content: evictions and tokens.

use ::kube::core::Request;
use ::kube::core::params::PostParams;
use ::kube::core::subresource::EvictParams;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::client::only_uid;
use super::{Client, Error, Resource, Write};
use crate::model::Id;

#[derive(Clone, Serialize, Deserialize, derive_more::Debug)]
pub struct Token {
    #[debug(skip)]
    token: String,
    #[serde(rename = "expirationTimestamp")]
    pub expires: Timestamp,
}

impl Client {
    /// Returns the reason if a disruption budget or a webhook refuses the eviction. A pod that is
    /// gone already counts as evicted.
    pub async fn evict(&self, pod: &Id, uid: &str, write: Write) -> Result<Option<String>, Error> {
        let pods = Resource::core("Pod", "pods", true).requests(pod.namespace.as_deref());
        let params =
            EvictParams { delete_options: Some(only_uid(uid)), post_options: write.params() };
        match self.send(pods.evict(&pod.name, &params)?).await {
            Ok(_) | Err(Error::NotFound(_) | Error::Conflict(_)) => Ok(None),
            Err(Error::NotNow(why) | Error::Denied(why)) => Ok(Some(why)),
            Err(error) => Err(error),
        }
    }

    /// The token has the server's default audience, as a pod's token does.
    pub async fn issue_token(&self, account: &Id, life: SignedDuration) -> Result<Token, Error> {
        let accounts = Resource::core("ServiceAccount", "serviceaccounts", true);
        let request = json!({
            "apiVersion": "authentication.k8s.io/v1",
            "kind": "TokenRequest",
            "spec": {"expirationSeconds": life.as_secs()},
        });
        let (accounts, params) =
            (accounts.requests(account.namespace.as_deref()), PostParams::default());
        let body = request.to_string().into();
        let reply =
            self.send(accounts.create_subresource("token", &account.name, &params, body)?).await?;
        reply.get("/status").ok_or(Error::Garbled("it holds no token".into()))
    }

    pub async fn accepts(&self, token: &Token) -> Result<bool, Error> {
        let review = json!({
            "apiVersion": "authentication.k8s.io/v1",
            "kind": "TokenReview",
            "spec": {"token": token.token},
        });
        let reviews = Request::new("/apis/authentication.k8s.io/v1/tokenreviews");
        let reply =
            self.send(reviews.create(&PostParams::default(), review.to_string().into())?).await?;
        Ok(reply.get("/status/authenticated").unwrap_or(false))
    }
}
