//! Requests to one API server.

use std::path::Path;
use std::time::Duration;

use ::kube::config::{Config, KubeConfigOptions, Kubeconfig};
use futures::{Stream, TryStreamExt, stream};
use http::Method;
use serde_json::{Value, json};

use super::Error;
use crate::model::Cluster;
use crate::model::object::{Id, Object};

/// Above the 30 s that an API server may wait for a webhook.
const DEADLINE: Duration = Duration::from_secs(45);
const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
const PAGE: &str = "500";

/// A kind at one of the versions that the server offers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resource {
    /// `group/version`, or `v1`.
    pub api_version: String,
    pub kind: String,
    pub plural: String,
    pub namespaced: bool,
}

impl Resource {
    pub fn core(kind: &str, plural: &str, namespaced: bool) -> Self {
        Self { api_version: "v1".into(), kind: kind.into(), plural: plural.into(), namespaced }
    }

    fn collection(&self, namespace: Option<&str>) -> String {
        let root = if self.api_version.contains('/') { "apis" } else { "api" };
        let scope = namespace.filter(|_| self.namespaced).map(|name| format!("/namespaces/{name}"));
        format!("/{root}/{}{}/{}", self.api_version, scope.unwrap_or_default(), self.plural)
    }

    pub(super) fn item(&self, id: &Id) -> String {
        format!("{}/{}", self.collection(id.namespace.as_deref()), id.name)
    }
}

/// Narrows a list. Selectors are written as for kubectl.
#[derive(Clone, Copy, Debug, Default)]
pub struct Filter<'a> {
    pub namespace: Option<&'a str>,
    pub labels: &'a str,
    pub fields: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Write {
    Real,
    /// Passes schema and webhooks, and is then dropped.
    DryRun,
}

impl Write {
    /// Without strict validation, a field that the server does not know is dropped in silence.
    pub(super) fn query(self) -> [(&'static str, &'static str); 3] {
        let dry_run = if self == Self::DryRun { "All" } else { "" };
        [("fieldManager", "reip"), ("fieldValidation", "Strict"), ("dryRun", dry_run)]
    }
}

#[derive(Clone)]
pub struct Client {
    inner: ::kube::Client,
    server: String,
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Client").field("server", &self.server).finish_non_exhaustive()
    }
}

impl Client {
    /// Finds the kubeconfig as kubectl does. Sends nothing yet.
    pub async fn new(kubeconfig: Option<&Path>, context: Option<&str>) -> Result<Self, Error> {
        let file = kubeconfig.map_or_else(Kubeconfig::read, Kubeconfig::read_from)?;
        let options = KubeConfigOptions { context: context.map(Into::into), ..Default::default() };
        Self::over(Config::from_custom_kubeconfig(file, &options).await?)
    }

    pub(super) fn over(mut config: Config) -> Result<Self, Error> {
        if config.accept_invalid_certs {
            return Err(Error::Config(
                "it sets insecure-skip-tls-verify, and reip always verifies TLS".into(),
            ));
        }
        config.connect_timeout = Some(CONNECT_DEADLINE);
        // Whether a write is sent again is decided by looking, not here.
        config.default_retry = false;
        let server = config.cluster_url.host().unwrap_or_default().to_owned();
        Ok(Self { inner: config.try_into()?, server })
    }

    /// The host that it talks to.
    pub fn server(&self) -> &str {
        &self.server
    }

    /// A cluster has no ID of its own; that of `kube-system` customarily stands for it.
    pub async fn cluster(&self) -> Result<Cluster, Error> {
        let system = self.read("/api/v1/namespaces/kube-system", &[]).await?;
        Ok(Cluster { id: system.uid().into(), name: self.server.clone() })
    }

    pub async fn list(
        &self,
        resource: &Resource,
        filter: Filter<'_>,
    ) -> Result<Vec<Object>, Error> {
        self.pages(resource, filter).try_concat().await
    }

    /// A list, one page at a time, so that no more than that need be in memory.
    pub fn pages<'a>(
        &'a self,
        resource: &'a Resource,
        filter: Filter<'a>,
    ) -> impl Stream<Item = Result<Vec<Object>, Error>> + 'a {
        stream::try_unfold(Some(String::new()), move |next| async move {
            let Some(next) = next else { return Ok(None) };
            let path = resource.collection(filter.namespace);
            let query = [
                ("limit", PAGE),
                ("labelSelector", filter.labels),
                ("fieldSelector", filter.fields),
                ("continue", &next),
            ];
            let mut page = self.read(&path, &query).await?;
            let items = match page.0.get_mut("items").map(Value::take) {
                Some(Value::Array(items)) => items,
                Some(Value::Null) => Vec::new(),
                _ => return Err(Error::Garbled(format!("{path} is no list"))),
            };
            let objects = items.into_iter().map(|item| {
                // Lists of built-in kinds leave it out.
                let mut object = Object(item);
                object.set("/kind", resource.kind.as_str());
                object
            });
            let next = page.get("/metadata/continue").filter(|next: &String| !next.is_empty());
            Ok(Some((objects.collect(), next)))
        })
    }

    pub async fn get(&self, resource: &Resource, id: &Id) -> Result<Object, Error> {
        self.read(&resource.item(id), &[]).await
    }

    /// Like [`Self::get`], where the object need not exist.
    pub async fn find(&self, resource: &Resource, id: &Id) -> Result<Option<Object>, Error> {
        match self.get(resource, id).await {
            Err(Error::NotFound(_)) => Ok(None),
            other => other.map(Some),
        }
    }

    pub async fn create(
        &self,
        resource: &Resource,
        mut object: Object,
        write: Write,
    ) -> Result<(), Error> {
        object.set("/apiVersion", resource.api_version.as_str());
        let path = resource.collection(object.text("/metadata/namespace"));
        self.send(Method::POST, &path, &write.query(), Some(&object.0)).await.map(drop)
    }

    /// Sends what differs, and fails with [`Error::Conflict`] unless `old` is still current.
    pub async fn update(
        &self,
        resource: &Resource,
        old: &Object,
        new: &Object,
        write: Write,
    ) -> Result<(), Error> {
        let (path, patch) = (resource.item(&old.id()), old.patch_to(new));
        self.send(Method::PATCH, &path, &write.query(), Some(&patch.0)).await.map(drop)
    }

    /// Deletes this very object, and not a later one of the same name.
    pub async fn delete(&self, resource: &Resource, object: &Object) -> Result<(), Error> {
        self.delete_instance(resource, &object.id(), object.uid()).await
    }

    pub async fn delete_instance(
        &self,
        resource: &Resource,
        id: &Id,
        uid: &str,
    ) -> Result<(), Error> {
        let options = json!({"preconditions": {"uid": uid}});
        self.send(Method::DELETE, &resource.item(id), &[], Some(&options)).await.map(drop)
    }

    pub(super) async fn read(&self, path: &str, query: &[(&str, &str)]) -> Result<Object, Error> {
        self.send(Method::GET, path, query, None).await
    }

    pub(super) async fn send(
        &self,
        method: Method,
        path: &str,
        query: &[(&str, &str)],
        body: Option<&Value>,
    ) -> Result<Object, Error> {
        tracing::trace!("{method} {path}");
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(query.iter().filter(|(_, value)| !value.is_empty()))
            .finish();
        let format = if method == Method::PATCH { "merge-patch+json" } else { "json" };
        let request = http::Request::builder()
            .method(method)
            .uri(format!("{path}?{query}"))
            .header(http::header::CONTENT_TYPE, format!("application/{format}"))
            .body(body.map(|body| body.to_string().into_bytes()).unwrap_or_default())
            .map_err(|error| Error::Garbled(format!("{path}: {error}")))?;
        let reply = tokio::time::timeout(DEADLINE, self.inner.request_text(request)).await;
        let reply =
            reply.map_err(|_| Error::Unreachable(format!("no reply in {DEADLINE:?}")))??;
        serde_json::from_str(&reply).map_err(|error| Error::Garbled(error.to_string()))
    }
}
