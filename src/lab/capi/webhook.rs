//! A validating admission webhook, which the API server calls over TLS.

use std::sync::Arc;

use anyhow::Result;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use rustls::server::NoClientAuth;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::server::{ApiServer, loopback_certificate};
use crate::lab::host::pki;

pub struct Denial {
    pub code: u16,
    pub message: String,
}

/// Has `judge` asked about every write to the `resources` of `groups`, for as long as the runtime
/// lives. It gets the admission request. The API server takes a moment to notice.
pub async fn install<F>(
    server: &ApiServer,
    groups: &[&str],
    resources: &[String],
    judge: impl Fn(Value) -> F + Clone + Send + Sync + 'static,
) -> Result<()>
where
    F: Future<Output = Result<(), Denial>> + Send + 'static,
{
    let tls = loopback_certificate(&server.authority)?.server_tls(Arc::new(NoClientAuth))?;
    let (tls, listener) =
        (TlsAcceptor::from(Arc::new(tls)), TcpListener::bind("127.0.0.1:0").await?);
    let url = format!("https://{}/validate", listener.local_addr()?);

    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (tls, judge) = (tls.clone(), judge.clone());
            let service = hyper::service::service_fn(move |request| review(request, judge.clone()));
            tokio::spawn(async move {
                let stream = TokioIo::new(tls.accept(stream).await?);
                anyhow::Ok(http1::Builder::new().serve_connection(stream, service).await?)
            });
        }
    });
    let configuration = json!({
        "metadata": {"name": "lab"},
        "webhooks": [{
            "name": "validation.lab.reip",
            "clientConfig": {"url": url, "caBundle": pki::base64(&server.authority.crt)},
            "rules": [{"apiGroups": groups, "apiVersions": ["*"], "resources": resources, "operations": ["CREATE", "UPDATE", "DELETE"]}],
            "admissionReviewVersions": ["v1"], "sideEffects": "None", "failurePolicy": "Fail", "timeoutSeconds": 30,
        }],
    });
    let collection = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
    server.api.create(collection, &configuration).await.map(drop)
}

async fn review<F>(
    request: http::Request<Incoming>,
    judge: impl Fn(Value) -> F,
) -> Result<http::Response<String>>
where
    F: Future<Output = Result<(), Denial>>,
{
    let review: Value = serde_json::from_slice(&request.into_body().collect().await?.to_bytes())?;
    let uid = &review["request"]["uid"];
    let response = match judge(review["request"].clone()).await {
        Ok(()) => json!({"uid": uid, "allowed": true}),
        Err(Denial { code, message }) => {
            json!({"uid": uid, "allowed": false, "status": {"code": code, "message": message}})
        }
    };
    let reply = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
    Ok(http::Response::builder()
        .header("content-type", "application/json")
        .body(reply.to_string())?)
}
