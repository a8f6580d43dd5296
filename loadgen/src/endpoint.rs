//! Which protocol to speak, to whom, and as whom.

use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize, Serializer};

use crate::Result;
use crate::net::{Tls, TlsFiles};
use crate::own_broker::OwnBroker;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    /// MQTT 3.1.1.
    Mqtt,
    Mqtt5,
    Kafka,
    Amqp,
}

impl Protocol {
    const ALL: [Self; 4] = [Self::Mqtt, Self::Mqtt5, Self::Kafka, Self::Amqp];

    pub fn is_mqtt(self) -> bool {
        matches!(self, Self::Mqtt | Self::Mqtt5)
    }

    fn scheme(self) -> &'static str {
        match self {
            Self::Mqtt => "mqtt",
            Self::Mqtt5 => "mqtt5",
            Self::Kafka => "kafka",
            Self::Amqp => "amqp",
        }
    }

    fn usual_port(self, is_tls: bool) -> u16 {
        let (plain, tls) = match self {
            Self::Mqtt | Self::Mqtt5 => (1883, 8883),
            Self::Kafka => (9092, 9093),
            Self::Amqp => (5672, 5671),
        };
        if is_tls { tls } else { plain }
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.scheme())
    }
}

#[derive(Clone)]
pub struct Login {
    pub user: String,
    pub password: String,
}

impl Login {
    /// The one message of SASL PLAIN (RFC 4616).
    pub fn sasl_plain(&self) -> Vec<u8> {
        format!("\0{}\0{}", self.user, self.password).into_bytes()
    }
}

/// One end of a load, as the command line gives it.
#[derive(Clone)]
pub struct Endpoint {
    pub protocol: Protocol,
    pub is_tls: bool,
    login: Option<Login>,
    /// `None` is the load generator's own broker.
    host_and_port: Option<(String, u16)>,
}

/// One end of a load, ready to connect to.
#[derive(Clone, Serialize)]
pub struct Listener {
    pub protocol: Protocol,
    pub address: SocketAddr,
    #[serde(serialize_with = "is_some")]
    pub tls: Option<Tls>,
    #[serde(skip)]
    pub login: Option<Login>,
}

fn is_some<S: Serializer>(tls: &Option<Tls>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bool(tls.is_some())
}

impl Endpoint {
    pub fn is_own_broker(&self) -> bool {
        self.host_and_port.is_none()
    }

    pub fn resolve(&self, files: &TlsFiles, broker: &mut OwnBroker) -> Result<Listener> {
        let (protocol, login) = (self.protocol, self.login.clone());
        let Some((host, port)) = &self.host_and_port else {
            return Ok(Listener { protocol, address: broker.address(protocol)?, tls: None, login });
        };
        let tls = self.is_tls.then(|| Tls::new(files, host)).transpose()?;
        Ok(Listener { protocol, address: look_up(host, *port)?, tls, login })
    }
}

impl Listener {
    /// Another broker of the same cluster.
    pub fn sibling(&self, host: &str, port: u16) -> Result<Self> {
        let tls = self.tls.as_ref().map(|tls| tls.for_host(host)).transpose()?;
        Ok(Self { address: look_up(host, port)?, tls, ..self.clone() })
    }
}

/// Prefers IPv4, since `localhost` has both kinds of address and a broker often only that one.
fn look_up(host: &str, port: u16) -> Result<SocketAddr> {
    let found = (host, port).to_socket_addrs().map_err(|error| format!("{host}: {error}"))?;
    Ok(found.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| format!("{host} has no address"))?)
}

impl From<Protocol> for Endpoint {
    fn from(protocol: Protocol) -> Self {
        Self { protocol, is_tls: false, login: None, host_and_port: None }
    }
}

impl FromStr for Endpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (scheme, rest) = text.split_once("://").map_or((text, None), |(a, b)| (a, Some(b)));
        let (scheme, is_tls) = scheme.strip_suffix('s').map_or((scheme, false), |s| (s, true));
        let protocol = Protocol::ALL.into_iter().find(|known| known.scheme() == scheme);
        let protocol =
            protocol.ok_or("expected mqtt, mqtt5, kafka or amqp, s for TLS, then ://HOST:PORT")?;
        let Some(rest) = rest.map(|rest| rest.trim_end_matches('/')) else {
            return if is_tls { Err("TLS needs ://HOST") } else { Ok(protocol.into()) };
        };
        let (login, authority) = match rest.rsplit_once('@') {
            Some((login, authority)) => (Some(parse_login(login)?), authority),
            None => (None, rest),
        };
        let (host, port) = match authority.rsplit_once(':').filter(|_| !authority.ends_with(']')) {
            Some((host, port)) => (host, port.parse().map_err(|_| "the port is not a number")?),
            None => (authority, protocol.usual_port(is_tls)),
        };
        let host = host.trim_matches(['[', ']']);
        if host.is_empty() || host.contains('/') {
            return Err("expected [USER:PASSWORD@]HOST[:PORT] after ://, and no path");
        }
        Ok(Self { protocol, is_tls, login, host_and_port: Some((host.into(), port)) })
    }
}

fn parse_login(text: &str) -> Result<Login, &'static str> {
    let (user, password) = text.split_once(':').unwrap_or((text, ""));
    let decode = |text| match percent_decode_str(text).decode_utf8() {
        Ok(text) if !text.contains('\0') => Ok(text.into_owned()),
        _ => Err("a user and a password are UTF-8 without NUL"),
    };
    Ok(Login { user: decode(user)?, password: decode(password)? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_gives_tls_a_login_and_the_usual_port() {
        let endpoint: Endpoint = "amqps://ann:p%40ss:w@[::1]/".parse().unwrap();
        assert_eq!((endpoint.protocol, endpoint.is_tls), (Protocol::Amqp, true));
        assert_eq!(endpoint.host_and_port, Some(("::1".into(), 5671)));
        assert_eq!(endpoint.login.unwrap().sasl_plain(), b"\0ann\0p@ss:w");
        for bad in ["mqtts", "mqtt://", "mqtt://host:port", "amqp://host/vhost", "ftp://host"] {
            assert!(bad.parse::<Endpoint>().is_err(), "{bad}");
        }
    }
}
