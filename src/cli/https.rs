//! Where a broker's HTTP API is, and the TLS that reaches it.

use std::fmt;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig, parse_pem};

use super::Failure;
use super::tls_files::TlsFiles;

/// `[http://|https://]HOST:PORT`, or a port alone for loopback. The host is kept as it was typed,
/// since it is what a certificate is checked against.
#[derive(Clone, Debug)]
struct Place {
    is_tls: Option<bool>,
    authority: String,
}

impl FromStr for Place {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (is_tls, rest) = match text.trim_end_matches('/').split_once("://") {
            None => (None, text),
            Some(("http" | "tcp", rest)) => (Some(false), rest),
            Some(("https" | "tls", rest)) => (Some(true), rest),
            Some(_) => return Err("expected http:// or https:// before the address".into()),
        };
        let authority = match super::address::parse(rest) {
            // A URL may leave out its scheme's own port.
            Err(_) if is_tls.is_some() && !rest.contains('/') => rest.into(),
            parsed => parsed?,
        };
        Ok(Self { is_tls, authority })
    }
}

#[derive(clap::Args)]
pub struct Endpoint {
    /// The broker's HTTP address, with https:// for TLS
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8383")]
    http: Place,
    #[command(flatten)]
    files: TlsFiles,
}

impl Endpoint {
    fn is_tls(&self) -> bool {
        self.http.is_tls.unwrap_or(self.files.are_given())
    }

    pub fn url(&self, path: &str) -> String {
        format!("http{}://{self}{path}", if self.is_tls() { "s" } else { "" })
    }

    pub fn tls(&self) -> Result<TlsConfig, Failure> {
        if !self.is_tls() {
            return match self.files.are_given() {
                true => Err("a certificate file needs https://, and --http says http://".into()),
                false => Ok(TlsConfig::default()),
            };
        }
        let roots = match &self.files.ca_file {
            Some(file) => certificates(file)?,
            None => (rustls_native_certs::load_native_certs().certs.iter())
                .map(|root| Certificate::from_der(root).to_owned())
                .collect(),
        };
        let own = self.files.cert_file.as_ref().map(|chain| {
            let file = self.files.key_file.as_ref().unwrap_or(chain);
            let key = PrivateKey::from_pem(&read(file)?)
                .map_err(|_| format!("{file:?} holds no PEM private key"))?;
            Ok::<_, Failure>(ClientCert::new_with_certs(&certificates(chain)?, key))
        });
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        Ok(TlsConfig::builder()
            .unversioned_rustls_crypto_provider(provider)
            .root_certs(RootCerts::new_with_certs(&roots))
            .client_cert(own.transpose()?)
            .build())
    }

    /// Why a call got no answer, with the likely fix.
    pub fn explain(&self, error: &ureq::Error) -> String {
        match error {
            ureq::Error::Io(cause)
                if cause.kind() == std::io::ErrorKind::InvalidData && self.is_tls() =>
            {
                format!(
                    "TLS with {self} failed ({cause}); check --ca-file and --cert-file, and that it serves https"
                )
            }
            ureq::Error::Rustls(cause) => format!("TLS with {self} failed: {cause}"),
            ureq::Error::Protocol(_) if !self.is_tls() => {
                format!(
                    "what answers at {self} is not plain HTTP; if it has TLS, use --http=https://{self}"
                )
            }
            _ => format!(
                "no broker answers at {self} ({error}); start one, or give its address with --http"
            ),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.http.authority)
    }
}

fn read(file: &Path) -> Result<Vec<u8>, Failure> {
    Ok(std::fs::read(file).map_err(|error| format!("cannot read {file:?}: {error}"))?)
}

fn certificates(file: &Path) -> Result<Vec<Certificate<'static>>, Failure> {
    let certificate = |item| match item {
        PemItem::Certificate(certificate) => Some(certificate),
        _ => None,
    };
    let found: Vec<_> =
        parse_pem(&read(file)?).map_while(Result::ok).filter_map(certificate).collect();
    if found.is_empty() {
        Err(format!("{file:?} holds no PEM certificate").into())
    } else {
        Ok(found)
    }
}
