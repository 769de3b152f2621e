//! The lab's own client for Kubernetes. It takes paths and returns JSON.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::{AsyncBufReadExt, TryStreamExt};
use http::Method;
use kube::config::{Config, Kubeconfig};
use kube::core::{DynamicObject, GroupVersionKind, Resource, TypeMeta};
use kube::discovery::{Scope, pinned_kind};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::timeout;

use super::Json;
use super::pki::{Pair, base64};

/// Limits a node's requests, because a connection whose address has moved never answers.
const TIMEOUT: Duration = Duration::from_secs(5);
/// A start takes seconds on an idle machine, but many labs may be starting at once.
pub const LONGEST_WAIT: Duration = Duration::from_secs(180);
const WATCH: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    timeout: Duration,
}

#[derive(Clone, Debug)]
pub enum Credential {
    Certificate(Pair),
    Token(String),
}

impl Api {
    pub async fn new(kubeconfig: &Path) -> Result<Self> {
        let config =
            Config::from_custom_kubeconfig(Kubeconfig::read_from(kubeconfig)?, &Default::default())
                .await?;
        Ok(Self { client: config.try_into()?, timeout: LONGEST_WAIT })
    }

    /// The server at `address`, whose certificate must hold `name`. It is dialled from the calling
    /// thread's namespace.
    pub fn at(
        address: SocketAddr,
        name: &str,
        authority: &Pair,
        credential: &Credential,
    ) -> Result<Self> {
        let mut config = Config::new(format!("https://{address}").parse()?);
        config.root_cert = Some(vec![pem::parse(&authority.crt)?.into_contents()]);
        config.tls_server_name = Some(name.into());
        config.connect_timeout = Some(TIMEOUT / 2);
        config.default_retry = false;
        match credential {
            Credential::Token(token) => config.auth_info.token = Some(token.clone().into()),
            Credential::Certificate(Pair { crt, key }) => {
                config.auth_info.client_certificate_data = Some(base64(crt));
                config.auth_info.client_key_data = Some(base64(key.standard()?).into());
            }
        }
        Ok(Self { client: config.try_into()?, timeout: TIMEOUT })
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        self.send(Method::GET, path, "json", None).await
    }

    pub async fn list(&self, collection: &str) -> Result<Vec<Value>> {
        let mut list = self.get(collection).await?;
        Ok(list["items"].as_array_mut().map(std::mem::take).unwrap_or_default())
    }

    pub async fn create(&self, collection: &str, object: &Value) -> Result<Value> {
        self.send(Method::POST, &strict(collection), "json", Some(object)).await
    }

    pub async fn patch(&self, path: &str, patch: &Value) -> Result<Value> {
        self.send(Method::PATCH, &strict(path), "merge-patch+json", Some(patch)).await
    }

    pub async fn delete(&self, path: &str) -> Result<Value> {
        self.send(Method::DELETE, path, "json", None).await
    }

    pub async fn delete_with(&self, path: &str, options: &Value) -> Result<Value> {
        self.send(Method::DELETE, path, "json", Some(options)).await
    }

    /// Finds the collection by the object's kind, and leaves an object of that name as it is.
    pub async fn create_if_missing(&self, object: &Value) -> Result<()> {
        let kind = GroupVersionKind::try_from(TypeMeta::deserialize(object)?)?;
        let (resource, served) = timeout(self.timeout, pinned_kind(&self.client, &kind)).await??;
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or("default");
        let namespace = (served.scope == Scope::Namespaced).then_some(namespace);
        let path = DynamicObject::url_path(&resource, namespace);
        // Look first, because the server refuses a Service's taken address before its taken name.
        let name = object["metadata"]["name"].as_str().context("an object needs a name")?;
        match self.get(&format!("{path}/{name}")).await {
            Err(error) if status(&error) == Some(404) => {}
            found => return found.map(drop),
        }
        match self.create(&path, object).await {
            Err(error) if status(&error) == Some(409) => Ok(()),
            created => created.map(drop),
        }
    }

    /// Shows the objects of a `selection` (a path with a query) by UID, now and after every change,
    /// until something fails.
    pub async fn watch(
        &self,
        selection: &str,
        show: impl Fn(&BTreeMap<String, Value>),
    ) -> Result<()> {
        let field = |object: &Value, key| object["metadata"][key].text().to_owned();
        let list = self.get(selection).await?;
        let items = list["items"].list().iter();
        let mut objects = BTreeMap::from_iter(items.map(|item| (field(item, "uid"), item.clone())));
        let mut version = field(&list, "resourceVersion");
        show(&objects);
        loop {
            let seconds = WATCH.as_secs();
            let path =
                format!("{selection}&watch=1&timeoutSeconds={seconds}&resourceVersion={version}");
            let follow = async {
                let request = http::Request::get(path).body(Vec::new())?;
                let mut lines = std::pin::pin!(self.client.request_stream(request).await?.lines());
                while let Some(line) = lines.try_next().await? {
                    let mut event: Value = serde_json::from_str(&line)?;
                    let object = event["object"].take();
                    version = field(&object, "resourceVersion");
                    match event["type"].as_str() {
                        Some("ADDED" | "MODIFIED") => objects.insert(field(&object, "uid"), object),
                        Some("DELETED") => objects.remove(&field(&object, "uid")),
                        _ => bail!("the watch ended: {}", object["message"]),
                    };
                    show(&objects);
                }
                Ok(())
            };
            timeout(WATCH + self.timeout / 2, follow).await??;
        }
    }

    /// A reply that is not JSON, such as that of `/readyz`, reads as null.
    async fn send(
        &self,
        method: Method,
        path: &str,
        format: &str,
        body: Option<&Value>,
    ) -> Result<Value> {
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header("content-type", format!("application/{format}"));
        let request =
            request.body(body.map(serde_json::to_vec).transpose()?.unwrap_or_default())?;
        let reply = timeout(self.timeout, self.client.request_text(request)).await??;
        Ok(serde_json::from_str(&reply).unwrap_or_default())
    }
}

/// The HTTP status, if the server refused the request.
pub fn status(error: &anyhow::Error) -> Option<u16> {
    let kube::Error::Api(status) = error.downcast_ref()? else { return None };
    Some(status.code)
}

/// Leaves only the failures that a new connection might fix.
pub fn unless_refused(outcome: Result<Value>) -> Result<()> {
    match outcome {
        Err(error) if !matches!(status(&error), Some(400 | 403 | 404 | 409 | 422)) => Err(error),
        _ => Ok(()),
    }
}

fn strict(path: &str) -> String {
    format!("{path}{}fieldValidation=Strict", if path.contains('?') { '&' } else { '?' })
}
