//! The HTTP request that opens a WebSocket, and the answers to it (RFC 6455, section 4.2).

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

/// Room for a browser's cookies, which it sends to every port of a host.
pub const LONGEST_REQUEST: usize = 16 << 10;
const MOST_HEADERS: usize = 100;
const VERSION: &str = "13";
const KEY_LEN: usize = 16;
const KEY_SUFFIX: &[u8] = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11";

/// Why a socket does not become a WebSocket. The client and the log are both told.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("this port takes WebSocket connections, and the request is not HTTP ({0})")]
    Malformed(httparse::Error),
    #[error("the WebSocket request is over {LONGEST_REQUEST} bytes or {MOST_HEADERS} headers")]
    TooLarge,
    #[error("the WebSocket request did not come in time")]
    TooSlow,
    #[error("a WebSocket request must be a GET")]
    Method,
    #[error("a WebSocket request must be HTTP/1.1, with a Host header")]
    OldHttp,
    #[error("this port takes WebSocket connections, and the request asks for no upgrade to one")]
    NoUpgrade,
    #[error("Sec-WebSocket-Version must be {VERSION}")]
    Version,
    #[error("Sec-WebSocket-Key must be {KEY_LEN} bytes in base64")]
    Key,
    #[error("Sec-WebSocket-Protocol must offer {}", .0.join(" or "))]
    Subprotocol(&'static [&'static str]),
    #[error("the origin {0:?} is not allowed; --mqtt-ws-origins can allow it")]
    Origin(String),
}

impl Refusal {
    pub fn encode(&self, out: &mut Vec<u8>) {
        let (status, headers) = match self {
            Self::Malformed(_) | Self::OldHttp | Self::Key | Self::Subprotocol(_) => {
                ("400 Bad Request", String::new())
            }
            Self::Origin(_) => ("403 Forbidden", String::new()),
            Self::Method => ("405 Method Not Allowed", "Allow: GET\r\n".into()),
            Self::TooSlow => ("408 Request Timeout", String::new()),
            Self::NoUpgrade | Self::Version => (
                "426 Upgrade Required",
                format!(
                    "Upgrade: websocket\r\nConnection: Upgrade\r\n\
                     Sec-WebSocket-Version: {VERSION}\r\n"
                ),
            ),
            Self::TooLarge => ("431 Request Header Fields Too Large", String::new()),
        };
        let body = format!("{self}\n");
        let response = format!(
            "HTTP/1.1 {status}\r\n{headers}Connection: close\r\n\
             Content-Type: text/plain; charset=utf-8\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        out.extend_from_slice(response.as_bytes());
    }
}

/// A well-formed request, for any path.
#[derive(Debug)]
pub struct Upgrade<'a> {
    key: &'a [u8],
    subprotocol: &'static str,
    /// A browser sends one, and other clients mostly none.
    pub origins: Vec<&'a [u8]>,
}

impl<'a> Upgrade<'a> {
    /// The request that `input` begins, and its length, once all of it has come. It must offer one
    /// of `subprotocols`, of which the first is preferred.
    pub fn parse(
        input: &'a [u8],
        subprotocols: &'static [&'static str],
    ) -> Result<Option<(Self, usize)>, Refusal> {
        let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&input[..input.len().min(LONGEST_REQUEST)]) {
            Ok(httparse::Status::Complete(len)) => {
                Ok(Some((Self::check(&request, subprotocols)?, len)))
            }
            Ok(httparse::Status::Partial) if input.len() < LONGEST_REQUEST => Ok(None),
            Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
                Err(Refusal::TooLarge)
            }
            Err(error) => Err(Refusal::Malformed(error)),
        }
    }

    fn check(
        request: &httparse::Request<'_, 'a>,
        subprotocols: &'static [&'static str],
    ) -> Result<Self, Refusal> {
        let values = |name: &'static str| {
            let named =
                request.headers.iter().filter(|found| found.name.eq_ignore_ascii_case(name));
            named.map(|header| header.value)
        };
        let tokens = |name| {
            values(name).flat_map(|list| list.split(|byte| *byte == b',')).map(<[u8]>::trim_ascii)
        };
        let has = |name, token: &str| {
            tokens(name).any(|found| found.eq_ignore_ascii_case(token.as_bytes()))
        };
        if request.method != Some("GET") {
            return Err(Refusal::Method);
        } else if request.version != Some(1) || values("Host").next().is_none() {
            return Err(Refusal::OldHttp);
        } else if !has("Upgrade", "websocket") || !has("Connection", "Upgrade") {
            return Err(Refusal::NoUpgrade);
        } else if !has("Sec-WebSocket-Version", VERSION) {
            return Err(Refusal::Version);
        }
        let is_key = |key: &&[u8]| STANDARD.decode(key).is_ok_and(|nonce| nonce.len() == KEY_LEN);
        let is_offered =
            |name: &&str| tokens("Sec-WebSocket-Protocol").any(|found| found == name.as_bytes());
        Ok(Self {
            key: values("Sec-WebSocket-Key").next().filter(is_key).ok_or(Refusal::Key)?,
            subprotocol: (subprotocols.iter().copied().find(is_offered))
                .ok_or(Refusal::Subprotocol(subprotocols))?,
            origins: values("Origin").collect(),
        })
    }

    /// The answer names no extension, which declines all that were offered.
    pub fn accept(&self, out: &mut Vec<u8>) {
        let mut hash = sha1_smol::Sha1::from(self.key);
        hash.update(KEY_SUFFIX);
        let response = format!(
            "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
             Sec-WebSocket-Accept: {}\r\nSec-WebSocket-Protocol: {}\r\n\r\n",
            STANDARD.encode(hash.digest().bytes()),
            self.subprotocol
        );
        out.extend_from_slice(response.as_bytes());
    }
}
