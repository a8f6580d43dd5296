//! Who a certificate says that its holder is, and whether that still holds.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::{CertificateError, Error};
use x509_parser::extensions::GeneralName;

use crate::time::Timestamp;

/// The common name of a chain that was verified, or else its first DNS name, URI or email address.
pub fn certified_name(chain: &[CertificateDer<'_>]) -> Option<Arc<str>> {
    let (_, certificate) = x509_parser::parse_x509_certificate(chain.first()?).ok()?;
    let common = certificate.subject().iter_common_name().filter_map(|name| name.as_str().ok());
    let others = certificate.subject_alternative_name().ok().flatten();
    let others = others.iter().flat_map(|names| &names.value.general_names);
    let others = others.filter_map(|name| match name {
        GeneralName::DNSName(name) | GeneralName::URI(name) | GeneralName::RFC822Name(name) => {
            Some(*name)
        }
        _ => None,
    });
    common.chain(others).find(|name| !name.is_empty()).map(Arc::from)
}

/// What the broker's own certificate is good for, of the names that a client may leave out of its
/// handshake: every client leaves out an address, and Java a name without a dot.
#[derive(Clone, Debug, Default)]
pub struct UnspokenNames {
    addresses: Vec<IpAddr>,
    short: Vec<String>,
}

impl UnspokenNames {
    pub fn of(certificate: &[u8]) -> Self {
        let mut found = Self::default();
        let Ok((_, certificate)) = x509_parser::parse_x509_certificate(certificate) else {
            return found;
        };
        let names = certificate.subject_alternative_name().ok().flatten();
        for name in names.iter().flat_map(|names| &names.value.general_names) {
            match *name {
                GeneralName::DNSName(name) if !name.contains('.') => found.short.push(name.into()),
                GeneralName::IPAddress(bytes) => found.addresses.extend(
                    (<[u8; 4]>::try_from(bytes).map(IpAddr::from))
                        .or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)),
                ),
                _ => {}
            }
        }
        found
    }

    /// The name that such a client must have used to reach `address`, if not the address itself.
    pub fn name_for(&self, address: IpAddr) -> Option<&str> {
        let address = address.to_canonical();
        let fits = |name: &&String| (*name == "localhost") == address.is_loopback();
        let name = self.short.iter().find(fits).filter(|_| !self.addresses.contains(&address));
        name.map(String::as_str)
    }
}

/// The revocation lists of one reload, for connections that were verified before it.
#[derive(Clone, Debug)]
pub struct Revocations {
    pub verifier: Arc<dyn ClientCertVerifier>,
    pub edition: u32,
}

impl Revocations {
    /// A certificate that has only expired since, or lost its authority, keeps its connection.
    pub fn include(&self, chain: &[CertificateDer<'_>], now: Timestamp) -> bool {
        let now = UnixTime::since_unix_epoch(Duration::from_millis(now.0.max(0) as u64));
        chain.split_first().is_some_and(|(own, others)| {
            matches!(
                self.verifier.verify_client_cert(own, others, now),
                Err(Error::InvalidCertificate(CertificateError::Revoked))
            )
        })
    }
}
