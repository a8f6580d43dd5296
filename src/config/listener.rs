//! One address that a protocol is served on, written like a URL.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::Path;
use std::str::FromStr;

use super::ClientCertificates;
use super::form::{Form, Switch, nearest};
use super::table::unknown;

const LOOPBACK: &str = "127.0.0.1";
const OPTIONS: [&str; 4] = ["proxy", "proxy_from", "advertised", "client_certificates"];

/// Parsed from `[tcp://|tls://][HOST:]PORT[?OPTION&...]`. A port alone is on loopback.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Listener {
    /// An IP address, or a name that is looked up at the start.
    pub host: String,
    /// 0 picks a free one.
    pub port: u16,
    pub tls: bool,
    /// Every connection begins with a header of the PROXY protocol, which is believed.
    pub proxy: bool,
    /// Who may send one. If no one is listed, that is loopback and the private networks.
    pub proxy_from: Vec<RangeInclusive<IpAddr>>,
    /// In place of [`Config::kafka_advertised`](super::Config::kafka_advertised).
    pub advertised: Option<Advertised>,
    /// In place of [`Config::tls_client_certificates`](super::Config::tls_client_certificates).
    pub client_certificates: Option<ClientCertificates>,
}

impl Listener {
    fn plain(host: String, port: u16) -> Self {
        Self {
            host,
            port,
            tls: false,
            proxy: false,
            proxy_from: Vec::new(),
            advertised: None,
            client_certificates: None,
        }
    }

    fn set_option(&mut self, option: &str) -> Result<(), String> {
        let (name, value) = option.split_once('=').unwrap_or((option, "true"));
        let fault = |reason| format!("{name}: {reason}");
        match name {
            "proxy" => self.proxy = Switch.parse(value, Path::new("")).map_err(fault)?,
            "proxy_from" | "advertised" | "client_certificates" if !option.contains('=') => {
                return Err(format!("{name} needs a value, after ="));
            }
            "proxy_from" => {
                let network = parse_network(value);
                self.proxy_from
                    .push(network.ok_or("proxy_from: expected ADDRESS or ADDRESS/BITS")?);
                self.proxy = true;
            }
            "advertised" => self.advertised = Some(value.parse().map_err(fault)?),
            "client_certificates" if !self.tls => return Err(format!("{name} needs tls://")),
            "client_certificates" => self.client_certificates = Some(value.parse().map_err(fault)?),
            _ => return Err(unknown("option", name, nearest(name, OPTIONS.into_iter()))),
        }
        Ok(())
    }
}

impl From<SocketAddr> for Listener {
    fn from(address: SocketAddr) -> Self {
        Self::plain(address.ip().to_string(), address.port())
    }
}

impl FromStr for Listener {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Url(["tcp", "tls"]).parse(text, Path::new(""))
    }
}

/// A [`Listener`] that may also have its protocol's own schemes, the plain one and the one for TLS.
pub(super) struct Url(pub [&'static str; 2]);

impl Form<Listener> for Url {
    fn placeholder(&self) -> Option<&'static str> {
        Some("ADDR")
    }

    fn parse(&self, text: &str, _: &Path) -> Result<Listener, String> {
        let (text, options) = text.trim().split_once('?').unwrap_or((text.trim(), ""));
        let (scheme, address) = text.split_once("://").unwrap_or(("tcp", text));
        let (scheme, address) = (scheme.to_ascii_lowercase(), address.trim_end_matches('/'));
        let tls = ["tls", self.0[1]].contains(&&*scheme);
        if !tls && !["tcp", self.0[0]].contains(&&*scheme) {
            return Err("expected tcp:// or tls:// before the address".into());
        }
        let (host, port) = address.rsplit_once(':').unwrap_or(("", address));
        let host = if host.is_empty() { Some(LOOPBACK.into()) } else { parse_host(host) };
        let (Some(host), Ok(port)) = (host, port.parse()) else {
            return Err("expected HOST:PORT or PORT, with an IPv6 host in [], or off alone".into());
        };
        let mut listener = Listener { tls, ..Listener::plain(host, port) };
        let mut options = options.split('&').filter(|option| !option.is_empty());
        options.try_for_each(|option| listener.set_option(option)).map(|()| listener)
    }
}

/// What Kafka clients are told to connect to, parsed from `HOST[:PORT]`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Advertised {
    /// Only clients need to be able to look it up.
    pub host: String,
    /// `None` is the port that the client reached.
    pub port: Option<u16>,
}

impl FromStr for Advertised {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = match text.trim().rsplit_once(':').filter(|(_, port)| !port.ends_with(']')) {
            Some((host, port)) => {
                parse_host(host).zip(port.parse().ok().filter(|port| *port != 0).map(Some))
            }
            // A number alone is more likely meant as a port.
            None => parse_host(text.trim()).filter(|it| it.parse::<u32>().is_err()).zip(Some(None)),
        };
        parsed.map(|(host, port)| Self { host, port }).ok_or("expected HOST or HOST:PORT".into())
    }
}

fn parse_network(text: &str) -> Option<RangeInclusive<IpAddr>> {
    let (address, bits) = text.split_once('/').map_or((text, None), |(it, bits)| (it, Some(bits)));
    let address: IpAddr = address.trim_matches(['[', ']']).parse().ok()?;
    let width = if address.is_ipv4() { 32 } else { 128 };
    let bits = bits.map_or(Some(width), |bits| bits.parse().ok()).filter(|bits| *bits <= width)?;
    Some(match address {
        IpAddr::V4(address) => {
            let hosts = Ipv4Addr::from_bits(u32::MAX.unbounded_shr(bits));
            (address & !hosts).into()..=(address | hosts).into()
        }
        IpAddr::V6(address) => {
            let hosts = Ipv6Addr::from_bits(u128::MAX.unbounded_shr(bits));
            (address & !hosts).into()..=(address | hosts).into()
        }
    })
}

/// An IPv6 address loses its brackets, and keeps its zone.
fn parse_host(text: &str) -> Option<String> {
    let is_name = |text: &str| {
        let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
        (1..=255).contains(&text.len()) && text.bytes().all(is_legal)
    };
    match text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(inner) => {
            let (address, zone) = inner.split_once('%').unwrap_or((inner, "0"));
            (address.parse::<Ipv6Addr>().is_ok() && is_name(zone)).then(|| inner.into())
        }
        None => is_name(text).then(|| text.into()),
    }
}
