//! Which protocol to speak, and to whom.

use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};
use std::str::FromStr;

use serde::Serialize;

use crate::Result;
use crate::own_broker::OwnBroker;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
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

    fn scheme_and_port(self) -> (&'static str, u16) {
        match self {
            Self::Mqtt => ("mqtt", 1883),
            Self::Mqtt5 => ("mqtt5", 1883),
            Self::Kafka => ("kafka", 9092),
            Self::Amqp => ("amqp", 5672),
        }
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.scheme_and_port().0)
    }
}

/// One end of a load, as the command line gives it.
#[derive(Clone, Debug)]
pub struct Endpoint {
    pub protocol: Protocol,
    /// `HOST` or `HOST:PORT`. `None` is the load generator's own broker.
    authority: Option<String>,
}

/// One end of a load, ready to connect to.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Listener {
    pub protocol: Protocol,
    pub address: SocketAddr,
}

impl Endpoint {
    pub fn resolve(&self, broker: &mut OwnBroker) -> Result<Listener> {
        let protocol = self.protocol;
        let Some(authority) = &self.authority else {
            return Ok(Listener { protocol, address: broker.address(protocol)? });
        };
        let has_port = authority.contains(':') && !authority.ends_with(']');
        let address = if has_port {
            look_up(authority.as_str())
        } else {
            look_up((authority.trim_matches(['[', ']']), protocol.scheme_and_port().1))
        };
        Ok(Listener { protocol, address: address.map_err(|why| format!("{authority}: {why}"))? })
    }
}

/// Prefers IPv4, since `localhost` has both kinds of address and a broker often only that one.
pub fn look_up(name: impl ToSocketAddrs) -> Result<SocketAddr> {
    Ok(name.to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6).ok_or("it has no address")?)
}

impl From<Protocol> for Endpoint {
    fn from(protocol: Protocol) -> Self {
        Self { protocol, authority: None }
    }
}

impl FromStr for Endpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (scheme, authority) = match text.split_once("://") {
            Some((scheme, rest)) => (scheme, Some(rest.trim_end_matches('/').to_owned())),
            None => (text, None),
        };
        let protocol = Protocol::ALL.into_iter().find(|known| known.scheme_and_port().0 == scheme);
        let protocol = protocol.ok_or("expected mqtt, mqtt5, kafka or amqp, then ://HOST:PORT")?;
        Ok(Self { protocol, authority })
    }
}
