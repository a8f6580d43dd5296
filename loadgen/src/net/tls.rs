//! TLS, as a layer between a socket's buffers and the kernel.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::Resumption;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore};

use crate::Result;

#[derive(clap::Args)]
#[command(next_help_heading = "TLS")]
pub struct TlsFiles {
    /// The authorities to trust, as PEM [default: the system's]
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// The clients' certificate, as PEM
    #[arg(long, value_name = "FILE")]
    cert: Option<PathBuf>,
    /// Its key [default: in the same file]
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
}

impl TlsFiles {
    pub fn is_any_given(&self) -> bool {
        self.ca.is_some() || self.cert.is_some()
    }

    fn config(&self) -> Result<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.ca {
            Some(path) => certificates(path)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        let Some(cert) = &self.cert else { return Ok(builder.with_no_client_auth()) };
        let path = self.key.as_ref().unwrap_or(cert);
        let key = PrivateKeyDer::from_pem_file(path)
            .map_err(|error| format!("cannot read a key from {}: {error}", path.display()))?;
        Ok(builder.with_client_auth_cert(certificates(cert)?, key)?)
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    match found {
        Ok(found) if !found.is_empty() => Ok(found),
        Ok(_) => Err(format!("{} holds no PEM certificate", path.display()).into()),
        Err(error) => Err(format!("cannot read {}: {error}", path.display()).into()),
    }
}

/// How to reach one host.
#[derive(Clone)]
pub struct Tls {
    config: Arc<ClientConfig>,
    name: ServerName<'static>,
}

fn server_name(host: &str) -> Result<ServerName<'static>> {
    Ok(host.to_owned().try_into().map_err(|_| format!("{host} is not a name that TLS takes"))?)
}

impl Tls {
    pub fn new(files: &TlsFiles, host: &str) -> Result<Self> {
        let mut config = files.config()?;
        // Each connection stands for a device of its own, which has no ticket from another.
        config.resumption = Resumption::disabled();
        Ok(Self { config: Arc::new(config), name: server_name(host)? })
    }

    pub fn for_host(&self, host: &str) -> Result<Self> {
        Ok(Self { config: self.config.clone(), name: server_name(host)? })
    }

    pub(super) fn begin(&self) -> Result<Box<Cipher>> {
        let mut session = ClientConnection::new(self.config.clone(), self.name.clone())?;
        // A publisher adds nothing while its socket is behind, which bounds what waits here.
        session.set_buffer_limit(None);
        Ok(Box::new(Cipher(session)))
    }
}

/// One connection's TLS.
pub(super) struct Cipher(ClientConnection);

impl Cipher {
    /// Appends to `wire` all that is to be sent, with the handshake's own records.
    pub fn encrypt(&mut self, plain: &[u8], wire: &mut Vec<u8>) -> Result<()> {
        self.0.writer().write_all(plain)?;
        while self.0.wants_write() {
            self.0.write_tls(wire)?;
        }
        Ok(())
    }

    pub fn decrypt(&mut self, mut wire: &[u8], plain: &mut Vec<u8>) -> Result<()> {
        while !wire.is_empty() && self.0.read_tls(&mut wire)? > 0 {
            let state = self.0.process_new_packets().map_err(|error| format!("TLS: {error}"))?;
            let len = state.plaintext_bytes_to_read() as u64;
            self.0.reader().take(len).read_to_end(plain)?;
        }
        Ok(())
    }

    pub fn close(&mut self) {
        self.0.send_close_notify();
    }
}
