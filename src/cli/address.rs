//! Addresses as people type them.

use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};
use std::str::FromStr;

/// `HOST:PORT`, or a port alone for loopback.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address(pub SocketAddr);

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Ok(port) = text.trim_start_matches(':').parse::<u16>() {
            return Ok(Self(([127, 0, 0, 1], port).into()));
        }
        let found = text
            .to_socket_addrs()
            .map_err(|error| format!("expected HOST:PORT or PORT ({error})"))?;
        // The defaults are IPv4, so `localhost` must mean the same to a broker and its clients.
        found
            .min_by_key(SocketAddr::is_ipv6)
            .map(Self)
            .ok_or_else(|| "the host has no address".into())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// An [`Address`], or `off`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listener(pub Option<SocketAddr>);

impl FromStr for Listener {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "off" => Ok(Self(None)),
            _ => text.parse().map(|Address(address)| Self(Some(address))),
        }
    }
}

impl fmt::Display for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(address) => address.fmt(f),
            None => f.write_str("off"),
        }
    }
}

/// A name that only clients need to be able to resolve.
pub fn host_and_port(text: &str) -> Result<(String, u16), String> {
    let split = text.rsplit_once(':').filter(|(host, _)| (1..=255).contains(&host.len()));
    let parsed = split
        .and_then(|(host, port)| Some((host.trim_matches(['[', ']']).into(), port.parse().ok()?)));
    parsed.ok_or_else(|| "expected HOST:PORT".into())
}
