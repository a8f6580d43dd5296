//! TLS and logins.

use std::fs;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;
use tercet::User;

use crate::{Embedded, assert_ends, report};

/// Writes `ca.pem`, and `leaf.pem` with a certificate for 127.0.0.1 and its key.
fn authority() -> TempDir {
    let directory = TempDir::new().unwrap();
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, "ann");
    let key = KeyPair::generate().unwrap();
    let leaf = params.signed_by(&key, &issuer).unwrap().pem() + &key.serialize_pem();
    fs::write(directory.path().join("ca.pem"), issuer.pem()).unwrap();
    fs::write(directory.path().join("leaf.pem"), leaf).unwrap();
    directory
}

fn file(directory: &TempDir, name: &str) -> String {
    directory.path().join(name).display().to_string()
}

fn secured(files: &TempDir, client_ca: &str) -> Embedded {
    Embedded::with(|builder| {
        let listeners = ["mqtt", "kafka", "amqp"].into_iter();
        let builder =
            listeners.fold(builder, |builder, name| builder.set(name, "tls://127.0.0.1:0"));
        builder.set("tls_certificate", &file(files, "leaf.pem")).set("tls_client_ca", client_ca)
    })
}

#[test]
fn each_protocol_runs_over_tls_and_checks_the_certificate() {
    let (files, stranger) = (authority(), authority());
    let (broker, ca) = (secured(&files, "none"), file(&files, "ca.pem"));
    for scheme in ["mqtts", "mqtt5s", "kafkas", "amqps"] {
        let from = format!("--from {}", broker.url(scheme));
        for (options, count) in [("--size 300KiB --publishers 2", 8), ("--shape churn", 12)] {
            let report = report(&format!("{from} --ca {ca} {options} --count {count}"));
            assert_eq!(report["measured_messages"], count, "{report}");
            assert_eq!(report["load"]["from"]["tls"], true);
        }
        assert_ends(&format!("{from} --ca {}", file(&stranger, "ca.pem")), 2, "certificate");
    }
    let from = format!("--from {}", broker.url("mqtts"));
    assert_ends(&format!("{from} --ca {}", file(&files, "missing.pem")), 2, "cannot read");
}

#[test]
fn clients_can_show_a_certificate() {
    let files = authority();
    let (ca, leaf) = (file(&files, "ca.pem"), file(&files, "leaf.pem"));
    let broker = secured(&files, &ca);
    let line = format!("--from {} --ca {ca} --count 10", broker.url("mqtts"));
    assert_eq!(report(&format!("{line} --cert {leaf}"))["delivered"], 10);
    assert_ends(&line, 2, "mqtt -> mqtt");
}

#[test]
fn a_login_in_the_url_is_used_and_never_reported() {
    let ann = User::new("ann").unwrap().with_password("open@sesame").unwrap().admin(true);
    let broker = Embedded::with(|builder| builder.user(ann).set("allow_anonymous", "false"));
    for scheme in ["mqtt", "kafka", "amqp"] {
        let port = broker.port(scheme);
        let line =
            |password| format!("--from {scheme}://ann:{password}@127.0.0.1:{port} --publishers 1");
        let report = report(&format!("{} --count 10", line("open%40sesame")));
        assert_eq!(report["delivered"], 10);
        assert!(!report.to_string().contains("sesame"));
        assert_ends(&format!("{} --patience 60s", line("wrong")), 2, "refused");
    }
}
