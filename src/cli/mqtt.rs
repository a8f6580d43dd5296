//! The flags that `pub` and `sub` share, and the connection that they describe.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tercet::client::{Client, Error, Event, Options, Qos, Tls, Version};

use super::login::Login;
use super::tls_files::TlsFiles;
use super::{Failure, address};

const DEFAULT_SESSION_EXPIRY: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Mqtt {
    /// The broker's MQTT address
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:1883", value_parser = address::parse)]
    mqtt: String,
    /// 0 (at most once), 1 (at least once) or 2 (exactly once)
    #[arg(long, default_value = "1", value_parser = qos)]
    pub qos: Qos,
    /// The version of MQTT: 3.1.1 or 5
    #[arg(long, value_name = "VERSION", default_value = "5", value_parser = version)]
    protocol: Version,
    /// The name of the session [default: the broker chooses]
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// Keep what is in flight in this file, and resume the session from it
    #[arg(long, value_name = "FILE", requires = "client_id")]
    session_file: Option<PathBuf>,
    /// How long the broker keeps the session afterwards [default: 1day with --session-file, or 0s]
    #[arg(long, value_name = "TIME", requires = "client_id", value_parser = humantime::parse_duration)]
    session_expiry: Option<Duration>,
    #[command(flatten)]
    login: Login,
    /// The password, which TERCET_PASSWORD keeps out of the process list
    #[arg(long)]
    password: Option<String>,
    /// Use TLS, and trust the system's authorities
    #[arg(long)]
    tls: bool,
    #[command(flatten)]
    files: TlsFiles,
}

impl Mqtt {
    pub fn options(&self) -> Options {
        let mut options = Options::new(&self.mqtt);
        options.version = self.protocol;
        options.client_id = self.client_id.clone().unwrap_or_default();
        options.session_file.clone_from(&self.session_file);
        let implied = self.session_file.as_ref().map(|_| DEFAULT_SESSION_EXPIRY);
        options.session_expiry = self.session_expiry.or(implied).unwrap_or_default();
        options.user = self.login.user();
        options.password =
            self.password.as_deref().or_else(|| self.login.password()).map(Into::into);
        if self.tls || self.files.are_given() {
            let tls = options.tls.insert(Tls::default());
            tls.ca_file.clone_from(&self.files.ca_file);
            tls.certificate_file.clone_from(&self.files.cert_file);
            tls.key_file.clone_from(&self.files.key_file);
        }
        let address = self.mqtt.clone();
        options.observer = Some(Arc::new(move |event| {
            if let Event::Reconnecting { error, delay, .. } = event {
                note(&format!("lost {address} ({error}); trying again in {delay:.1?}"));
            }
        }));
        options
    }

    pub fn connect(&self, options: Options) -> Result<Client, Failure> {
        let address = &self.mqtt;
        Client::connect(options).map_err(|error| {
            match error {
            Error::Network(cause) if cause.kind() == io::ErrorKind::ConnectionRefused => format!(
                "no broker answers at {address} ({cause}); start one with `tercet serve`, or give \
                 its address with --mqtt"
            ),
            Error::Network(_) | Error::Protocol(_) => format!(
                "no MQTT broker answers at {address} ({error}); check --mqtt, and whether it needs \
                 --tls"
            ),
            Error::Tls(_) | Error::Refused(_) => format!("cannot connect to {address}: {error}"),
            _ => error.to_string(),
        }.into()
        })
    }
}

/// Says something on standard error, whose being closed is no reason to stop.
pub fn note(text: &str) {
    _ = writeln!(io::stderr(), "tercet: {text}");
}

fn qos(text: &str) -> Result<Qos, &'static str> {
    text.parse().ok().and_then(Qos::from_u8).ok_or("expected 0, 1 or 2")
}

fn version(text: &str) -> Result<Version, &'static str> {
    match text {
        "3.1.1" => Ok(Version::V311),
        "5" => Ok(Version::V5),
        _ => Err("expected 3.1.1 or 5"),
    }
}
