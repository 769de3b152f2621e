//! Mutual TLS from a talosconfig's key material.

use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConnection, DigitallySignedStruct, RootCertStore, SignatureScheme};

#[derive(Clone, derive_more::Debug)]
#[debug("Credentials")]
pub struct Credentials(pub(super) tokio_rustls::TlsConnector);

impl Credentials {
    /// Each argument is base64 of PEM, as a talosconfig holds it.
    pub(super) fn new(ca: &str, crt: &str, key: &str) -> anyhow::Result<Self> {
        let mut roots = RootCertStore::empty();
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
        let signed = SignedByCluster(roots, provider.signature_verification_algorithms);
        let mut config = rustls::ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(signed))
            .with_client_auth_cert(chain, private_key(key).context("`key`")?)
            .context("`key` does not belong to `crt`")?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        // Addresses change hands during a move, so every connection gets a full handshake.
        config.resumption = rustls::client::Resumption::disabled();
        Ok(Self(Arc::new(config).into()))
    }
}

/// Checks all that rustls does but the name: the chain, its dates, its use for a server, and that the
/// peer has the key. The name is checked by [`names`], before any call is made.
#[derive(Debug)]
struct SignedByCluster(RootCertStore, WebPkiSupportedAlgorithms);

impl ServerCertVerifier for SignedByCluster {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let own = ParsedCertificate::try_from(own)?;
        verify_server_cert_signed_by_trust_anchor(&own, &self.0, chain, now, self.1.all)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, own, signature, &self.1)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, own, signature, &self.1)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.1.supported_schemes()
    }
}

/// Whether the peer's certificate is valid for this name or address.
pub(super) fn names(peer: &ClientConnection, name: &ServerName<'_>) -> bool {
    let own = peer.peer_certificates().and_then(<[_]>::first);
    own.and_then(|own| ParsedCertificate::try_from(own).ok())
        .is_some_and(|own| verify_server_name(&own, name).is_ok())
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

#[cfg(test)]
mod tests {
    use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};

    use super::*;

    fn authority() -> CertifiedIssuer<'static, KeyPair> {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
    }

    #[test]
    #[expect(deprecated, reason = "ring is the only provider that reip builds")]
    fn a_certificate_for_another_name_needs_the_ca_its_dates_and_a_servers_use() {
        let (ours, mut roots) = (authority(), RootCertStore::empty());
        roots.add(ours.der().clone()).unwrap();
        let algorithms = crypto::ring::default_provider().signature_verification_algorithms;
        let verifier = SignedByCluster(roots, algorithms);
        let passes = |issuer: &CertifiedIssuer<'_, KeyPair>, usage, until| {
            let mut params = CertificateParams::new(["192.0.2.1".into()]).unwrap();
            params.extended_key_usages = vec![usage];
            params.not_after = rcgen::date_time_ymd(until, 1, 1);
            let own = params.signed_by(&KeyPair::generate().unwrap(), issuer).unwrap();
            let name = "192.0.2.2".try_into().unwrap();
            verifier.verify_server_cert(own.der(), &[], &name, &[], UnixTime::now()).is_ok()
        };
        assert!(passes(&ours, ServerAuth, 3000));
        assert!(!passes(&authority(), ServerAuth, 3000));
        assert!(!passes(&ours, ClientAuth, 3000));
        assert!(!passes(&ours, ServerAuth, 2020));
    }
}
