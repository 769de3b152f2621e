//! Certificates and keys, in the encodings that Talos uses.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use ring::rand::{SecureRandom, SystemRandom};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::server::danger::ClientCertVerifier;
use serde::{Deserialize, Deserializer, Serialize};
use time::{Duration, OffsetDateTime};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

const ED25519_LABEL: &str = "ED25519 PRIVATE KEY";
const SEC1_LABEL: &str = "EC PRIVATE KEY";
const PKCS8_LABEL: &str = "PRIVATE KEY";

/// The DER around a bare Ed25519 seed: PKCS#8 v1, with no public half.
const ED25519_HEAD: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
/// The DER before the private and before the public half of a P-256 key in SEC1.
const SEC1_HEAD: &[u8] = b"\x30\x77\x02\x01\x01\x04\x20";
const SEC1_CURVE: &[u8] = b"\xa0\x0a\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07\xa1\x44\x03\x42\x00";
/// The DER that makes PKCS#8 of such a key.
const P256_HEAD: &[u8] = b"\x30\x81\x93\x02\x01\x00\x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\
    \x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07\x04\x79";

/// A private key as PEM text, under the label that Talos gives it.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize, derive_more::Debug)]
#[debug("Key(…)")]
pub struct Key(pub String);

impl Key {
    pub fn ed25519() -> Result<Self> {
        Ok(Self(encode(ED25519_LABEL, [ED25519_HEAD, &random::<32>()?].concat())))
    }

    pub fn ecdsa() -> Result<Self> {
        let pair = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let private = pair.serialized_der().get(36..68).context("unexpected key layout")?;
        let sec1 = [SEC1_HEAD, private, SEC1_CURVE, pair.public_key_raw()].concat();
        Ok(Self(encode(SEC1_LABEL, sec1)))
    }

    pub fn pkcs8(&self) -> Result<Vec<u8>> {
        let block = pem::parse(&self.0).context("the key is not PEM")?;
        let head = if block.tag() == SEC1_LABEL { P256_HEAD } else { &[] };
        Ok([head, block.contents()].concat())
    }

    /// PEM under the label that everything but Talos expects.
    pub fn standard(&self) -> Result<String> {
        Ok(encode(PKCS8_LABEL, self.pkcs8()?))
    }

    fn signer(&self) -> Result<KeyPair> {
        Ok(KeyPair::try_from(self.pkcs8()?)?)
    }
}

/// A certificate as PEM text, with its key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pair {
    pub crt: String,
    pub key: Key,
}

#[derive(Clone, Copy, Debug)]
pub enum Purpose<'a> {
    /// A client, whose organisation is its Talos role.
    Client(&'a str),
    /// A client of Kubernetes.
    User {
        name: &'a str,
        group: &'a str,
    },
    Server(&'a [String]),
    Peer(&'a [String]),
}

impl Pair {
    pub fn authority(organisation: &str, key: Key) -> Result<Self> {
        let mut params = params(DnType::OrganizationName, organisation, &[], 3650)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages.push(KeyUsagePurpose::KeyCertSign);
        Ok(Self { crt: params.self_signed(&key.signer()?)?.pem(), key })
    }

    pub fn issue(&self, purpose: Purpose, key: Key) -> Result<Self> {
        use ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
        let host = |names: &[String], days| {
            params(DnType::CommonName, names.first().map_or("", String::as_str), names, days)
        };
        let (mut params, usages) = match purpose {
            Purpose::Client(role) => {
                (params(DnType::OrganizationName, role, &[], 365)?, vec![ClientAuth])
            }
            Purpose::User { name, group } => {
                let mut params = params(DnType::OrganizationName, group, &[], 365)?;
                params.distinguished_name.push(DnType::CommonName, name);
                (params, vec![ClientAuth])
            }
            Purpose::Server(names) => (host(names, 1)?, vec![ServerAuth]),
            Purpose::Peer(names) => (host(names, 365)?, vec![ServerAuth, ClientAuth]),
        };
        params.extended_key_usages = usages;
        params.use_authority_key_identifier_extension = true;
        let issuer = Issuer::from_ca_cert_pem(&self.crt, self.key.signer()?)?;
        Ok(Self { crt: params.signed_by(&key.signer()?, &issuer)?.pem(), key })
    }

    /// Presents this pair to a server called `name`, which `authority` must have signed.
    pub fn client_tls(&self, authority: &Self, name: &str) -> Result<ClientTlsConfig> {
        Ok(ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(&authority.crt))
            .identity(Identity::from_pem(&self.crt, self.key.standard()?))
            .domain_name(name))
    }

    /// Presents this pair to the clients that `clients` accepts.
    #[expect(deprecated, reason = "ring, the only provider that reip builds, is not post-quantum")]
    pub fn server_tls(&self, clients: Arc<dyn ClientCertVerifier>) -> Result<ServerConfig> {
        let key = PrivatePkcs8KeyDer::from(self.key.pkcs8()?).into();
        let builder = ServerConfig::builder().with_client_cert_verifier(clients);
        Ok(builder.with_single_cert(vec![self.der()?], key)?)
    }

    pub fn der(&self) -> Result<CertificateDer<'static>> {
        Ok(CertificateDer::from_pem_slice(self.crt.as_bytes())?)
    }

    /// The form in machine configs: `crt` and `key` in base64.
    pub fn to_config(&self) -> serde_json::Value {
        serde_json::json!({"crt": base64(&self.crt), "key": base64(&self.key.0)})
    }

    pub fn from_config<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Default, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        struct Encoded {
            crt: String,
            key: String,
        }
        let Encoded { crt, key } = Encoded::deserialize(deserializer)?;
        let decode = |text| {
            let pem = BASE64_STANDARD.decode(text).ok().and_then(|pem| String::from_utf8(pem).ok());
            pem.ok_or_else(|| serde::de::Error::custom("illegal base64 data"))
        };
        Ok(Self { crt: decode(crt)?, key: Key(decode(key)?) })
    }
}

pub fn base64(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}

pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).map_err(|_| anyhow!("the system gives no randomness"))?;
    Ok(bytes)
}

fn params(field: DnType, subject: &str, names: &[String], days: i64) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(field, subject);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.not_before = OffsetDateTime::now_utc() - Duration::MINUTE;
    params.not_after = params.not_before + Duration::days(days);
    Ok(params)
}

fn encode(label: &str, der: Vec<u8>) -> String {
    let unix = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    pem::encode_config(&pem::Pem::new(label, der), unix)
}
