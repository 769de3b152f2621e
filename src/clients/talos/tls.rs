//! Mutual TLS from a talosconfig's key material.

use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

#[derive(Clone, derive_more::Debug)]
#[debug("Credentials")]
pub struct Credentials(pub(super) tokio_rustls::TlsConnector);

impl Credentials {
    /// Each argument is base64 of PEM, as a talosconfig holds it.
    pub(super) fn new(ca: &str, crt: &str, key: &str) -> anyhow::Result<Self> {
        let mut roots = rustls::RootCertStore::empty();
        for certificate in certificates(ca).context("`ca`")? {
            roots.add(certificate).context("`ca` is not a usable certificate")?;
        }
        let chain = certificates(crt).context("`crt`")?;
        if let Some(own) = chain.first() {
            check_dates(own, Timestamp::now())?;
        }
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but builds without cmake"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let mut config = rustls::ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_client_auth_cert(chain, private_key(key).context("`key`")?)
            .context("`key` does not belong to `crt`")?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        // Addresses change hands during a move, so every connection gets a full handshake.
        config.resumption = rustls::client::Resumption::disabled();
        Ok(Self(Arc::new(config).into()))
    }
}

/// Decoding errors are dropped: they quote the input.
fn blocks(field: &str) -> anyhow::Result<Vec<pem::Pem>> {
    let compact: String = field.split_whitespace().collect();
    let blocks = BASE64_STANDARD.decode(compact).ok().and_then(|text| pem::parse_many(text).ok());
    blocks.filter(|blocks| !blocks.is_empty()).context("expected base64 of PEM text")
}

fn certificates(field: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    Ok(blocks(field)?.into_iter().map(|block| block.into_contents().into()).collect())
}

fn private_key(field: &str) -> anyhow::Result<PrivateKeyDer<'static>> {
    let block = blocks(field)?.swap_remove(0);
    let der = block.contents().to_vec();
    Ok(match block.tag() {
        // Talos's own label for plain PKCS#8.
        "ED25519 PRIVATE KEY" | "PRIVATE KEY" => PrivateKeyDer::Pkcs8(der.into()),
        "EC PRIVATE KEY" => PrivateKeyDer::Sec1(der.into()),
        "RSA PRIVATE KEY" => PrivateKeyDer::Pkcs1(der.into()),
        _ => bail!("expected a private key"),
    })
}

/// A node answers an expired certificate by hanging up, which explains nothing.
fn check_dates(certificate: &CertificateDer<'_>, now: Timestamp) -> anyhow::Result<()> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate)
        .ok()
        .context("`crt` is not a certificate")?;
    let from = Timestamp::from_second(parsed.validity().not_before.timestamp())?;
    let until = Timestamp::from_second(parsed.validity().not_after.timestamp())?;
    ensure!(
        now <= until,
        "its client certificate expired at {until}. Make a new one from the cluster's secrets: \
         `talosctl gen config NAME ENDPOINT --with-secrets secrets.yaml --output-types talosconfig`"
    );
    ensure!(
        now >= from,
        "its client certificate is not valid before {from}: check this computer's clock"
    );
    Ok(())
}
