//! A certificate authority, with its files in a directory.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, CertifiedIssuer,
    DistinguishedName, DnType, IsCa, KeyIdMethod, KeyPair, RevokedCertParams, SanType,
    date_time_ymd,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, StreamOwned, SupportedProtocolVersion,
};
use tempfile::TempDir;

use crate::wire::dial;

pub type Secured = StreamOwned<ClientConnection, TcpStream>;

/// Has `ca.pem`, and `server.pem` for localhost. Each file but the first has its key too.
pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    directory: TempDir,
}

fn named(common: Option<&str>) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "Tests");
    common.into_iter().for_each(|name| params.distinguished_name.push(DnType::CommonName, name));
    params
}

impl Authority {
    pub fn new() -> Self {
        let mut params = named(Some("authority"));
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let authority = Self { issuer, directory: TempDir::new().unwrap() };
        fs::write(authority.path("ca.pem"), authority.issuer.pem()).unwrap();
        authority.renew_server();
        authority
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn file(&self, name: &str) -> String {
        self.path(name).to_str().unwrap().into()
    }

    pub fn renew_server(&self) -> CertificateDer<'static> {
        let names = [
            SanType::DnsName("localhost".try_into().unwrap()),
            SanType::IpAddress([127, 0, 0, 1].into()),
        ];
        self.issue("server.pem", 1, None, &names)
    }

    pub fn issue(
        &self,
        file: &str,
        serial: u64,
        common: Option<&str>,
        others: &[SanType],
    ) -> CertificateDer<'static> {
        let (mut params, key) = (named(common), KeyPair::generate().unwrap());
        (params.serial_number, params.subject_alt_names) = (Some(serial.into()), others.into());
        let certificate = params.signed_by(&key, &self.issuer).unwrap();
        fs::write(self.path(file), certificate.pem() + &key.serialize_pem()).unwrap();
        certificate.into()
    }

    /// Writes `crl.pem`.
    pub fn revoke(&self, serials: &[u64]) {
        let revoked = |serial: &u64| RevokedCertParams {
            serial_number: (*serial).into(),
            revocation_time: date_time_ymd(2020, 1, 1),
            reason_code: None,
            invalidity_date: None,
        };
        let list = CertificateRevocationListParams {
            this_update: date_time_ymd(2020, 1, 1),
            // A list that is overdue still counts.
            next_update: date_time_ymd(2020, 2, 1),
            crl_number: 1.into(),
            issuing_distribution_point: None,
            revoked_certs: serials.iter().map(revoked).collect(),
            key_identifier_method: KeyIdMethod::Sha256,
        };
        fs::write(self.path("crl.pem"), list.signed_by(&self.issuer).unwrap().pem().unwrap())
            .unwrap();
    }

    /// Connections that share one resume each other's sessions.
    pub fn client(
        &self,
        own: Option<&Path>,
        version: &'static SupportedProtocolVersion,
    ) -> Arc<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add(self.issuer.der().clone()).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder =
            ClientConfig::builder_with_provider(provider).with_protocol_versions(&[version]);
        let builder = builder.unwrap().with_root_certificates(roots);
        let Some(own) = own else { return builder.with_no_client_auth().into() };
        let (chain, key) = (CertificateDer::from_pem_file(own), PrivateKeyDer::from_pem_file(own));
        builder.with_client_auth_cert(vec![chain.unwrap()], key.unwrap()).unwrap().into()
    }
}

pub fn begin(client: &Arc<ClientConfig>) -> ClientConnection {
    ClientConnection::new(client.clone(), "localhost".try_into().unwrap()).unwrap()
}

pub fn secure(client: &Arc<ClientConfig>, address: SocketAddr) -> Secured {
    StreamOwned::new(begin(client), dial(address))
}
