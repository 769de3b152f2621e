//! An admission webhook's server, which a real API server calls over TLS.

use std::net::IpAddr;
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

use super::pki::Pair;

/// `judge` gets the address that was dialled and the admission request, and gives the response. With
/// an error, the connection breaks.
pub async fn serve<F>(
    listener: TcpListener,
    certificate: Pair,
    judge: impl Fn(IpAddr, Value) -> F + Clone + Send + Sync + 'static,
) -> Result<()>
where
    F: Future<Output = Result<Value>> + Send + 'static,
{
    let tls = TlsAcceptor::from(Arc::new(certificate.server_tls(Arc::new(NoClientAuth))?));
    loop {
        let (stream, tls, judge) = (listener.accept().await?.0, tls.clone(), judge.clone());
        let dialled = stream.local_addr()?.ip();
        let service = hyper::service::service_fn(move |request| {
            let judge = judge.clone();
            review(request, move |request| judge(dialled, request))
        });
        tokio::spawn(async move {
            let stream = TokioIo::new(tls.accept(stream).await?);
            anyhow::Ok(http1::Builder::new().serve_connection(stream, service).await?)
        });
    }
}

async fn review<F: Future<Output = Result<Value>>>(
    request: http::Request<Incoming>,
    judge: impl FnOnce(Value) -> F,
) -> Result<http::Response<String>> {
    let review: Value = serde_json::from_slice(&request.into_body().collect().await?.to_bytes())?;
    let mut response = judge(review["request"].clone()).await?;
    response["uid"] = review["request"]["uid"].clone();
    let reply = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
    Ok(http::Response::builder()
        .header("content-type", "application/json")
        .body(reply.to_string())?)
}
