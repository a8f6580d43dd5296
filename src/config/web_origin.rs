//! Which web pages may use the broker.
//!
//! A browser lets any page open a WebSocket to any address, loopback too, and only names the page's
//! origin (RFC 6454). Refusing it is the server's job.

use std::net::IpAddr;
use std::str::FromStr;

/// Web pages that are let in, parsed from one of three forms: an origin such as
/// `https://app.example.com:8443`; a host such as `app.example.com`, for any scheme and port; or `*`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WebOrigin(Pattern);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Pattern {
    Any,
    Host(String),
    Exact(Site),
}

/// In lower case, and with the scheme's usual port if none was given.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Site {
    scheme: String,
    host: String,
    port: Option<u16>,
}

impl WebOrigin {
    /// Whether a page is on loopback or among `listed`. `origin` is the value of its header.
    pub(crate) fn admits(listed: &[Self], origin: &str) -> bool {
        let site = Site::parse(origin);
        site.as_ref().is_some_and(Site::is_loopback)
            || listed.iter().any(|Self(pattern)| match pattern {
                Pattern::Any => true,
                Pattern::Host(host) => site.as_ref().is_some_and(|site| site.host == *host),
                Pattern::Exact(exact) => site.as_ref() == Some(exact),
            })
    }
}

impl FromStr for WebOrigin {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let pattern = match text {
            "*" => Some(Pattern::Any),
            _ if text.contains("://") => {
                Site::parse(text.strip_suffix('/').unwrap_or(text)).map(Pattern::Exact)
            }
            _ => parse_host(text).map(Pattern::Host),
        };
        pattern.map(Self).ok_or_else(|| "expected SCHEME://HOST[:PORT], HOST or *".into())
    }
}

/// A name that the broker is reached by, such as `mq.example.com`, or `*` for any.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostName(Option<String>);

impl HostName {
    pub(crate) fn matches(&self, host: &str) -> bool {
        self.0.as_ref().is_none_or(|name| name.eq_ignore_ascii_case(host))
    }
}

impl FromStr for HostName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let name = || {
            parse_host(text.trim_end_matches('.'))
                .ok_or("expected a name without a scheme or a port, or *")
        };
        (text != "*").then(name).transpose().map(Self)
    }
}

impl Site {
    fn parse(text: &str) -> Option<Self> {
        let (scheme, authority) = text.split_once("://")?;
        let scheme = scheme.to_ascii_lowercase();
        let (host, port) = match (authority.rsplit_once(':'), &scheme[..]) {
            (Some((host, port)), _) if !port.ends_with(']') => (host, Some(port.parse().ok()?)),
            (_, "http") => (authority, Some(80)),
            (_, "https") => (authority, Some(443)),
            _ => (authority, None),
        };
        Some(Self { scheme, host: parse_host(host)?, port })
    }

    /// By its name alone: what a name resolves to is up to whoever owns it.
    fn is_loopback(&self) -> bool {
        self.host == "localhost" || self.host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    }
}

/// An IPv6 address loses its brackets.
fn parse_host(text: &str) -> Option<String> {
    if let Some(address) = text.strip_prefix('[') {
        return address.strip_suffix(']')?.parse().ok().map(|ip| IpAddr::V6(ip).to_string());
    }
    let is_name = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    (is_name && !text.is_empty()).then(|| text.to_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_pages_are_admitted_unasked() {
        for origin in ["http://localhost:5173", "https://127.8.9.1", "http://[::1]", "a://[::1]:1"]
        {
            assert!(WebOrigin::admits(&[], origin), "{origin}");
        }
        for origin in [
            "",
            "null",
            "localhost",
            "file://",
            "http://localhost.example.com",
            "http://127.0.0.1.example.com",
            "http://localhost@example.com",
            "http://localhost:80@example.com",
            "http://example.com/localhost",
            "http://128.0.0.1",
            "http://[::2]",
        ] {
            assert!(!WebOrigin::admits(&[], origin), "{origin}");
        }
    }

    #[test]
    fn a_listed_origin_is_exact_and_a_listed_host_has_any_scheme_and_port() {
        for (listed, origin, is_admitted) in [
            ("https://A.example/", "https://a.example", true),
            ("https://a.example:443", "https://a.example", true),
            ("https://a.example", "http://a.example", false),
            ("https://a.example", "https://a.example:8443", false),
            ("a.example", "http://a.example:8080", true),
            ("a.example", "http://b.a.example", false),
            ("*", "null", true),
        ] {
            let patterns = [listed.parse().unwrap()];
            assert_eq!(WebOrigin::admits(&patterns, origin), is_admitted, "{listed} {origin}");
        }
        for text in ["", "*.example", "a.example:80", "https://a.example/app"] {
            assert!(text.parse::<WebOrigin>().is_err(), "{text}");
        }
    }
}
