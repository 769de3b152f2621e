//! Requests to one API server.

use std::path::Path;
use std::time::Duration;

use ::kube::config::{Config, KubeConfigOptions, Kubeconfig};
use ::kube::core::params::{
    DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions,
};
use ::kube::core::{ApiResource, DynamicObject, Request, Resource as _};
use futures::{Stream, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Error;
use crate::model::{Cluster, Id, Object};

/// This is longer than the 30 s that an API server may wait for a webhook.
const DEADLINE: Duration = Duration::from_secs(45);
const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
const PAGE: u32 = 500;
const FIELD_MANAGER: &str = "reip";

/// A kind at one of the versions that the server offers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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

    /// Empty for the core group.
    pub fn group(&self) -> &str {
        self.api_version.rsplit_once('/').map_or("", |(group, _)| group)
    }

    /// Builds requests for the objects in one namespace, or in all.
    pub(super) fn requests(&self, namespace: Option<&str>) -> Request {
        let Self { api_version, kind, plural, namespaced } = self.clone();
        let version = api_version.rsplit('/').next().unwrap_or_default().into();
        let resource =
            ApiResource { group: self.group().into(), version, api_version, kind, plural };
        Request::new(DynamicObject::url_path(&resource, namespace.filter(|_| namespaced)))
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
    /// The server checks it against the schema and the webhooks, and stores nothing.
    DryRun,
}

impl Write {
    pub(super) fn params(self) -> PostParams {
        PostParams { dry_run: self == Self::DryRun, field_manager: Some(FIELD_MANAGER.into()) }
    }
}

#[derive(Clone, derive_more::Debug)]
pub struct Client {
    #[debug(skip)]
    pub(super) inner: ::kube::Client,
    server: String,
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
        // The caller reads the object to decide whether to send a write again.
        config.default_retry = false;
        let server = config.cluster_url.host().unwrap_or_default().to_owned();
        Ok(Self { inner: config.try_into()?, server })
    }

    /// The host that it talks to.
    pub fn server(&self) -> &str {
        &self.server
    }

    /// A cluster has no ID of its own. By convention, the UID of `kube-system` is used.
    pub async fn cluster(&self) -> Result<Cluster, Error> {
        let namespaces = Resource::core("Namespace", "namespaces", false).requests(None);
        let system = self.send(namespaces.get("kube-system", &GetParams::default())?).await?;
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
            let params = ListParams::default().labels(filter.labels).fields(filter.fields);
            let params = params.limit(PAGE).continue_token(&next);
            let mut page = self.send(resource.requests(filter.namespace).list(&params)?).await?;
            let items = match page.0.get_mut("items").map(Value::take) {
                Some(Value::Array(items)) => items,
                Some(Value::Null) => Vec::new(),
                _ => {
                    return Err(Error::Garbled(format!("it is not a list of {}", resource.plural)));
                }
            };
            let objects = items.into_iter().map(|item| {
                // The items in a list of a built-in kind have no `kind`.
                let mut object = Object(item);
                object.set("/kind", resource.kind.as_str());
                object
            });
            let next = page.get("/metadata/continue").filter(|next: &String| !next.is_empty());
            Ok(Some((objects.collect(), next)))
        })
    }

    pub async fn get(&self, resource: &Resource, id: &Id) -> Result<Object, Error> {
        let requests = resource.requests(id.namespace.as_deref());
        self.send(requests.get(&id.name, &GetParams::default())?).await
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
        let requests = resource.requests(object.text("/metadata/namespace"));
        let mut request = requests.create(&write.params(), object.0.to_string().into())?;
        // `PostParams` cannot ask for this. Without it, the server silently drops unknown fields.
        let strict = format!("{}&fieldValidation=Strict", request.uri());
        *request.uri_mut() = strict.parse().map_err(|_| Error::Garbled(strict))?;
        self.send(request).await.map(drop)
    }

    /// Sends what differs, and fails with [`Error::Conflict`] unless `old` is still current.
    pub async fn update(
        &self,
        resource: &Resource,
        old: &Object,
        new: &Object,
        write: Write,
    ) -> Result<(), Error> {
        let (id, patch) = (old.id(), Patch::Merge(old.patch_to(new)));
        let params =
            PatchParams { dry_run: write == Write::DryRun, ..PatchParams::apply(FIELD_MANAGER) };
        let requests = resource.requests(id.namespace.as_deref());
        self.send(requests.patch(&id.name, &params.validation_strict(), &patch)?).await.map(drop)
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
        let requests = resource.requests(id.namespace.as_deref());
        self.send(requests.delete(&id.name, &only_uid(uid))?).await.map(drop)
    }

    /// Parses the reply here, because `kube` logs a reply that it cannot parse, secrets included.
    pub(super) async fn send(&self, request: http::Request<Vec<u8>>) -> Result<Object, Error> {
        tracing::trace!("{} {}", request.method(), request.uri().path());
        let reply = with_deadline(self.inner.request_text(request)).await?;
        serde_json::from_str(&reply).map_err(|error| Error::Garbled(error.to_string()))
    }
}

pub(super) async fn with_deadline<T>(
    call: impl Future<Output = ::kube::Result<T>>,
) -> Result<T, Error> {
    let reply = tokio::time::timeout(DEADLINE, call).await;
    Ok(reply.map_err(|_| Error::Unreachable(format!("no reply in {DEADLINE:?}")))??)
}

pub(super) fn only_uid(uid: &str) -> DeleteParams {
    DeleteParams::default()
        .preconditions(Preconditions { uid: Some(uid.into()), resource_version: None })
}
