//! The lab's own way to its API server: paths in, JSON out.

use std::path::Path;

use anyhow::Result;
use http::Method;
use kube::config::{Config, Kubeconfig};
use serde_json::Value;

#[derive(Clone)]
pub struct Api(kube::Client);

impl std::fmt::Debug for Api {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Api")
    }
}

impl Api {
    pub(super) async fn new(kubeconfig: &Path) -> Result<Self> {
        let config =
            Config::from_custom_kubeconfig(Kubeconfig::read_from(kubeconfig)?, &Default::default())
                .await?;
        Ok(Self(config.try_into()?))
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        self.send(Method::GET, path, "json", None).await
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
        Ok(serde_json::from_str(&self.0.request_text(request).await?).unwrap_or_default())
    }
}

fn strict(path: &str) -> String {
    format!("{path}{}fieldValidation=Strict", if path.contains('?') { '&' } else { '?' })
}
