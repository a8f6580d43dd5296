//! TLS through rustls, as a layer of bytes between the machine and the socket.

use std::fmt::Display;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore};

use super::Error;

/// How to verify the broker, and prove who the client is. The default trusts the system's roots.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tls {
    /// A PEM file of the authorities to trust, in place of the system's.
    pub ca_file: Option<PathBuf>,
    /// A PEM file with the client's certificate, and then any intermediates.
    pub certificate_file: Option<PathBuf>,
    /// A PEM file with that certificate's key, if the certificate's own file does not hold it.
    pub key_file: Option<PathBuf>,
    /// The name that the broker's certificate must have, if not the host of the address.
    pub server_name: Option<String>,
}

fn failed(error: impl Display) -> Error {
    Error::Tls(error.to_string())
}

fn unreadable(path: &Path, error: impl Display) -> Error {
    failed(format_args!("cannot use {}: {error}", path.display()))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => Err(unreadable(path, "it holds no PEM certificate")),
        found => found.map_err(|error| unreadable(path, error)),
    }
}

fn roots(ca_file: Option<&Path>) -> Result<RootCertStore, Error> {
    let mut roots = RootCertStore::empty();
    match ca_file {
        Some(path) => {
            for certificate in certificates(path)? {
                roots.add(certificate).map_err(|error| unreadable(path, error))?;
            }
        }
        None => _ = roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs),
    }
    if roots.is_empty() {
        return Err(failed("the system trusts no authority; give a CA file"));
    }
    Ok(roots)
}

/// What every connection of one client starts from.
pub(super) struct Connector {
    config: Arc<ClientConfig>,
    name: ServerName<'static>,
}

impl Connector {
    pub fn new(tls: &Tls, address: &str) -> Result<Self, Error> {
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
        let name = tls.server_name.as_deref().unwrap_or(host.trim_matches(['[', ']']));
        let name = ServerName::try_from(name.to_owned())
            .map_err(|_| failed(format_args!("{name:?} is not a host name")))?;
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(failed)?
            .with_root_certificates(roots(tls.ca_file.as_deref())?);
        let config = match (&tls.certificate_file, &tls.key_file) {
            (None, None) => builder.with_no_client_auth(),
            (None, Some(_)) => return Err(failed("a key file needs a certificate file")),
            (Some(chain), key) => {
                let path = key.as_ref().unwrap_or(chain);
                let key = PrivateKeyDer::from_pem_file(path).map_err(|e| unreadable(path, e))?;
                builder.with_client_auth_cert(certificates(chain)?, key).map_err(failed)?
            }
        };
        Ok(Self { config: Arc::new(config), name })
    }

    pub fn begin(&self) -> Result<Encryption, Error> {
        let mut connection =
            ClientConnection::new(self.config.clone(), self.name.clone()).map_err(failed)?;
        // The link hands over one bounded batch at a time.
        connection.set_buffer_limit(None);
        Ok(Encryption(connection))
    }
}

/// One connection's TLS. Each call appends to `wire` whatever must now be sent.
pub(super) struct Encryption(ClientConnection);

impl Encryption {
    pub fn seal(&mut self, plain: &[u8], wire: &mut Vec<u8>) -> Result<(), Error> {
        self.0.writer().write_all(plain).map_err(failed)?;
        self.emit(wire);
        Ok(())
    }

    pub fn open(&mut self, mut sealed: &[u8], wire: &mut Vec<u8>) -> Result<Vec<u8>, Error> {
        let mut plain = Vec::new();
        // Nothing is read past the peer's close_notify.
        while !sealed.is_empty() && self.0.read_tls(&mut sealed).map_err(failed)? > 0 {
            let ready = self.0.process_new_packets().map_err(failed)?.plaintext_bytes_to_read();
            let start = plain.len();
            plain.resize(start + ready, 0);
            self.0.reader().read_exact(&mut plain[start..]).map_err(failed)?;
        }
        self.emit(wire);
        Ok(plain)
    }

    pub fn close(&mut self, wire: &mut Vec<u8>) {
        self.0.send_close_notify();
        self.emit(wire);
    }

    fn emit(&mut self, wire: &mut Vec<u8>) {
        while self.0.wants_write() && self.0.write_tls(wire).is_ok() {}
    }
}
