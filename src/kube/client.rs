//! Requests to one API server.

use std::path::Path;
use std::time::Duration;

use ::kube::config::{Config, KubeConfigOptions, Kubeconfig};
use futures::future::try_join_all;
use http::Method;
use serde_json::{Value, json};

use super::{Error, Id, Object};
use crate::cluster::Cluster;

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

    fn item(&self, id: &Id) -> String {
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
    fn query(self) -> [(&'static str, &'static str); 3] {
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
        let mut config = Config::from_custom_kubeconfig(file, &options).await?;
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

    /// A cluster has no ID of its own; that of `kube-system` customarily stands for it.
    pub async fn cluster(&self) -> Result<Cluster, Error> {
        let system = self.read("/api/v1/namespaces/kube-system", &[]).await?;
        Ok(Cluster { id: system.uid().into(), name: self.server.clone() })
    }

    /// Every kind of a group at every version, preferred versions first. A group's preferred
    /// version need not have all of its kinds.
    pub async fn resources(&self, group: &str) -> Result<Vec<Resource>, Error> {
        let versions = match self.read(&format!("/apis/{group}"), &[]).await {
            Err(Error::NotFound(_)) => return Ok(Vec::new()),
            other => other?,
        };
        let versions = versions.items("/versions").iter();
        let lists = versions.filter_map(|version| version["groupVersion"].as_str()).map(
            async |api_version| {
                let list = self.read(&format!("/apis/{api_version}"), &[]).await?;
                let resource = |entry: &Value| {
                    Some(Resource {
                        api_version: api_version.into(),
                        kind: entry["kind"].as_str()?.into(),
                        plural: entry["name"].as_str().filter(|name| !name.contains('/'))?.into(),
                        namespaced: entry["namespaced"].as_bool()?,
                    })
                };
                Ok::<Vec<_>, Error>(list.items("/resources").iter().filter_map(resource).collect())
            },
        );
        Ok(try_join_all(lists).await?.concat())
    }

    pub async fn list(
        &self,
        resource: &Resource,
        filter: Filter<'_>,
    ) -> Result<Vec<Object>, Error> {
        let (path, mut objects, mut next) =
            (resource.collection(filter.namespace), Vec::new(), String::new());
        loop {
            let query = [
                ("limit", PAGE),
                ("labelSelector", filter.labels),
                ("fieldSelector", filter.fields),
                ("continue", &next),
            ];
            let mut page = self.read(&path, &query).await?;
            let Some(Value::Array(items)) = page.0.get_mut("items").map(Value::take) else {
                return Err(Error::Garbled(format!("{path} is no list")));
            };
            objects.extend(items.into_iter().map(|item| {
                // Lists of built-in kinds leave it out.
                let mut object = Object(item);
                object.set("/kind", resource.kind.as_str());
                object
            }));
            next = page.get("/metadata/continue").unwrap_or_default();
            if next.is_empty() {
                return Ok(objects);
            }
        }
    }

    pub async fn get(&self, resource: &Resource, id: &Id) -> Result<Object, Error> {
        self.read(&resource.item(id), &[]).await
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
        let options = json!({"preconditions": {"uid": object.uid()}});
        self.send(Method::DELETE, &resource.item(&object.id()), &[], Some(&options)).await.map(drop)
    }

    async fn read(&self, path: &str, query: &[(&str, &str)]) -> Result<Object, Error> {
        self.send(Method::GET, path, query, None).await
    }

    async fn send(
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
