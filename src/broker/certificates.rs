//! Reads the files that the `tls_*` settings name, and makes of them what handshakes start from.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{Error, RootCertStore, ServerConfig};

use crate::config::{ClientCertificates, Config, ConfigError, Listener, TlsVersion};
use crate::shard::{Revocations, TlsConfig};

type Verifier = Arc<dyn ClientCertVerifier>;

/// The files as they were at one start or reload.
pub(super) struct Certificates {
    provider: Arc<CryptoProvider>,
    own: Option<Arc<CertifiedKey>>,
    /// For where a client's certificate is optional, and for where it is required.
    verifiers: Option<[Verifier; 2]>,
    pub revocations: Option<Revocations>,
    edition: u32,
}

impl Certificates {
    pub fn read(config: &Config, edition: u32) -> Result<Self, ConfigError> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let own = match (&config.tls_certificate, &config.tls_key) {
            (Some(chain), key) => Some(read_own(chain, key.as_deref(), &provider)?.into()),
            (None, Some(_)) => return Err(ConfigError::new("tls_key needs tls_certificate")),
            (None, None) => None,
        };
        let verifiers = match &config.tls_client_ca {
            Some(authorities) => Some(read_verifiers(authorities, &config.tls_crl, &provider)?),
            None if config.tls_crl.is_empty() => None,
            None => return Err(ConfigError::new("tls_crl needs tls_client_ca")),
        };
        let revocations = (verifiers.as_ref().filter(|_| !config.tls_crl.is_empty()))
            .map(|[_, required]| Revocations { verifier: required.clone(), edition });
        Ok(Self { provider, own, verifiers, revocations, edition })
    }

    /// `name` is the setting that has the listener.
    pub fn serve(
        &self,
        name: &str,
        listener: &Listener,
        config: &Config,
    ) -> Result<TlsConfig, ConfigError> {
        let lacks = |what: &str| ConfigError::new(format!("{name} has a TLS listener, {what}"));
        let own = self.own.clone().ok_or_else(|| lacks("which needs tls_certificate"))?;
        let asked = listener.client_certificates.or(config.tls_client_certificates);
        let verifier = match (asked, &self.verifiers) {
            (Some(ClientCertificates::Off), _) | (None, None) => {
                WebPkiClientVerifier::no_client_auth()
            }
            (Some(ClientCertificates::Optional), Some([optional, _])) => optional.clone(),
            (_, Some([_, required])) => required.clone(),
            (Some(_), None) => return Err(lacks("whose clients' certificates need tls_client_ca")),
        };
        let versions = match config.tls_min_version {
            TlsVersion::V1_2 => vec![&TLS13, &TLS12],
            TlsVersion::V1_3 => vec![&TLS13],
        };
        let failed = |error: Error| lacks(&format!("which cannot be set up: {error}"));
        let mut server = ServerConfig::builder_with_provider(self.provider.clone())
            .with_protocol_versions(&versions)
            .map_err(failed)?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(own.clone())));
        // A ticket skips the check of a certificate, so it is good only for this listener and these
        // lists. The client keeps it, and the cores share no cache.
        server.ticketer = aws_lc_rs::Ticketer::new().map_err(failed)?;
        server.session_storage = Arc::new(NoServerSessionStorage {});
        server.send_tls13_tickets = 1;
        Ok(TlsConfig::new(server, &own.cert[0], self.edition, self.revocations.clone()))
    }
}

/// A file, and the setting that names it.
#[derive(Clone, Copy)]
struct Named<'a>(&'static str, &'a Path);

impl Named<'_> {
    fn fault(self, reason: impl Display) -> ConfigError {
        ConfigError::new(format!("cannot use {:?} as {}: {reason}", self.1, self.0))
    }

    fn read(self) -> Result<Vec<u8>, ConfigError> {
        let bytes = std::fs::read(self.1).map_err(|error| self.fault(error))?;
        Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
    }

    fn sections<T: PemObject>(self, bytes: &[u8]) -> Result<Vec<T>, ConfigError> {
        let all: Result<_, pem::Error> = T::pem_slice_iter(bytes).collect();
        all.map_err(|error| self.fault(format_args!("its PEM is damaged ({error})")))
    }

    fn certificates(self) -> Result<Vec<CertificateDer<'static>>, ConfigError> {
        Some(self.sections(&self.read()?)?)
            .filter(|found| !found.is_empty())
            .ok_or_else(|| self.fault("it holds no PEM certificate"))
    }
}

fn read_own(
    chain: &Path,
    key: Option<&Path>,
    provider: &CryptoProvider,
) -> Result<CertifiedKey, ConfigError> {
    let (chain_file, key_file) =
        (Named("tls_certificate", chain), Named("tls_key", key.unwrap_or(chain)));
    let (chain, bytes) = (chain_file.certificates()?, key_file.read()?);
    if memchr::memmem::find(&bytes, b"ENCRYPTED").is_some() {
        return Err(key_file.fault("it has a passphrase; remove that with `openssl pkey`"));
    }
    let key = key_file.sections::<PrivateKeyDer<'static>>(&bytes)?.into_iter().next();
    let key = key.ok_or_else(|| key_file.fault("it holds no PEM private key"))?;
    let (_, first) = x509_parser::parse_x509_certificate(&chain[0])
        .map_err(|error| chain_file.fault(format_args!("it is damaged ({error})")))?;
    if !first.validity().is_valid() {
        let (from, until) = (first.validity().not_before, first.validity().not_after);
        tracing::warn!(
            "clients will refuse tls_certificate, which is valid from {from} to {until}"
        );
    }
    CertifiedKey::from_der(chain, key, provider).map_err(|error| match error {
        Error::InconsistentKeys(_) => {
            key_file.fault("it is not the key of the first certificate in tls_certificate")
        }
        Error::InvalidCertificate(error) => {
            chain_file.fault(format_args!("it must be a valid one of X.509 version 3 ({error})"))
        }
        _ => key_file.fault("expected RSA of 2048 bits or more, P-256, P-384, P-521 or Ed25519"),
    })
}

fn read_verifiers(
    authorities: &Path,
    lists: &[impl AsRef<Path>],
    provider: &Arc<CryptoProvider>,
) -> Result<[Verifier; 2], ConfigError> {
    let (file, mut roots) = (Named("tls_client_ca", authorities), RootCertStore::empty());
    for authority in file.certificates()? {
        roots.add(authority).map_err(|error| file.fault(error))?;
    }
    // An authority that has revoked nothing need have no list.
    let mut builder = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
        .allow_unknown_revocation_status();
    let mut issuers = Vec::new();
    for file in lists.iter().map(|path| Named("tls_crl", path.as_ref())) {
        let bytes = file.read()?;
        let mut found = file.sections::<CertificateRevocationListDer<'static>>(&bytes)?;
        if found.is_empty() {
            found.push(bytes.into());
        }
        for list in &found {
            let (_, list) = x509_parser::parse_x509_crl(list)
                .map_err(|_| file.fault("it holds no revocation list"))?;
            // Only the first would be looked at.
            if issuers.contains(&list.issuer().as_raw().to_vec()) {
                return Err(file.fault("its authority has another list; give only the latest"));
            }
            issuers.push(list.issuer().as_raw().to_vec());
        }
        builder = builder.with_crls(found);
        builder.clone().build().map_err(|error| {
            file.fault(format_args!("{error}; a list must be of version 2, and have a number"))
        })?;
    }
    let verifiers = [builder.clone().allow_unauthenticated(), builder].map(|it| it.build());
    let [optional, required] = verifiers.map(|built| built.map_err(|error| file.fault(error)));
    Ok([optional?, required?])
}
