//! The flags with which a command finds its certificates.

use std::path::PathBuf;

#[derive(clap::Args)]
pub struct TlsFiles {
    /// Use TLS, and trust only the authorities in this PEM file, not the system's
    #[arg(long, value_name = "FILE")]
    pub ca_file: Option<PathBuf>,
    /// Use TLS, and present the certificate in this PEM file
    #[arg(long, value_name = "FILE")]
    pub cert_file: Option<PathBuf>,
    /// The certificate's key, if it is in a PEM file of its own
    #[arg(long, value_name = "FILE", requires = "cert_file")]
    pub key_file: Option<PathBuf>,
}

impl TlsFiles {
    pub fn are_given(&self) -> bool {
        self.ca_file.is_some() || self.cert_file.is_some()
    }
}
