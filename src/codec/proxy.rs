//! The header with which a proxy begins a connection, to say whose it is: HAProxy's PROXY protocol,
//! in its text form (version 1) and its binary one (version 2).

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use thiserror::Error;

const TEXT_SIGNATURE: &[u8] = b"PROXY ";
const LONGEST_LINE: usize = 107;
const BINARY_SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
const BINARY_HEAD: usize = 16;
/// The format allows 64 KiB, nearly all of it for extensions, which are skipped.
const LONGEST_BINARY: usize = 16 << 10;

const LOCAL: u8 = 0x20;
const RELAYED: u8 = 0x21;
const TCP_OVER_IPV4: u8 = 0x11;
const TCP_OVER_IPV6: u8 = 0x21;

/// The two ends of the connection that the proxy accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ends {
    pub source: SocketAddr,
    pub destination: SocketAddr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub len: usize,
    /// `None` for the proxy's own connection, such as a health check, or one that is not TCP.
    pub ends: Option<Ends>,
}

#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
pub enum ProxyError {
    #[error("it did not begin with a PROXY header, which this listener requires")]
    Missing,
    #[error("its PROXY header is malformed")]
    Malformed,
    #[error("its PROXY header is longer than 16 KiB")]
    TooLong,
}

/// The header that `bytes` begin, or `None` until all of it has come.
pub fn parse(bytes: &[u8]) -> Result<Option<Header>, ProxyError> {
    let may_be = |signature: &[u8]| bytes.iter().zip(signature).all(|(a, b)| a == b);
    if may_be(TEXT_SIGNATURE) {
        parse_text(bytes)
    } else if may_be(BINARY_SIGNATURE) {
        parse_binary(bytes)
    } else {
        Err(ProxyError::Missing)
    }
}

fn parse_text(bytes: &[u8]) -> Result<Option<Header>, ProxyError> {
    let Some(end) = memchr::memchr(b'\n', &bytes[..bytes.len().min(LONGEST_LINE)]) else {
        return if bytes.len() < LONGEST_LINE { Ok(None) } else { Err(ProxyError::Malformed) };
    };
    let line = bytes[TEXT_SIGNATURE.len()..end].strip_suffix(b"\r").ok_or(ProxyError::Malformed)?;
    let ends = match line.starts_with(b"UNKNOWN") {
        true => None,
        false => Some(text_ends(line).ok_or(ProxyError::Malformed)?),
    };
    Ok(Some(Header { len: end + 1, ends }))
}

fn text_ends(line: &[u8]) -> Option<Ends> {
    let words: Vec<_> = str::from_utf8(line).ok()?.split(' ').collect();
    let [family, source, destination, source_port, destination_port] = words[..] else {
        return None;
    };
    let end = |address: &str, port: &str| {
        let address: IpAddr = match family {
            "TCP4" => address.parse::<Ipv4Addr>().ok()?.into(),
            "TCP6" => address.parse::<Ipv6Addr>().ok()?.into(),
            _ => return None,
        };
        // No sign and no leading zero, which some would read as octal.
        let number = port.parse().ok().filter(|number: &u16| number.to_string() == port)?;
        Some(SocketAddr::new(address, number))
    };
    Some(Ends {
        source: end(source, source_port)?,
        destination: end(destination, destination_port)?,
    })
}

fn parse_binary(bytes: &[u8]) -> Result<Option<Header>, ProxyError> {
    let Some(&[.., command, family, high, low]) = bytes.first_chunk::<BINARY_HEAD>() else {
        return Ok(None);
    };
    let len = BINARY_HEAD + usize::from(u16::from_be_bytes([high, low]));
    let is_known_family = family >> 4 <= 3 && family & 0xf <= 2;
    if !(command == LOCAL || command == RELAYED && is_known_family) {
        return Err(ProxyError::Malformed);
    } else if len > LONGEST_BINARY {
        return Err(ProxyError::TooLong);
    }
    let Some(body) = bytes.get(BINARY_HEAD..len) else { return Ok(None) };
    let ends = match (command, family) {
        (RELAYED, TCP_OVER_IPV4) => Some(binary_ends::<4>(body).ok_or(ProxyError::Malformed)?),
        (RELAYED, TCP_OVER_IPV6) => Some(binary_ends::<16>(body).ok_or(ProxyError::Malformed)?),
        _ => None,
    };
    Ok(Some(Header { len, ends }))
}

fn binary_ends<const N: usize>(body: &[u8]) -> Option<Ends>
where
    IpAddr: From<[u8; N]>,
{
    let (source, rest) = body.split_first_chunk::<N>()?;
    let (destination, rest) = rest.split_first_chunk::<N>()?;
    let &[a, b, c, d] = rest.first_chunk()?;
    let end =
        |address: &[u8; N], port| SocketAddr::new((*address).into(), u16::from_be_bytes(port));
    Some(Ends { source: end(source, [a, b]), destination: end(destination, [c, d]) })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn binary(command: u8, family: u8, body: &[u8]) -> Vec<u8> {
        [BINARY_SIGNATURE, &[command, family], &(body.len() as u16).to_be_bytes(), body].concat()
    }

    #[test]
    fn a_header_is_awaited_whole_and_takes_nothing_that_follows() {
        let four = [192, 0, 2, 1, 198, 51, 100, 2, 0x30, 0x39, 0x07, 0x5b];
        let [one, two] = ["2001:db8::1", "::2"].map(|it| it.parse::<Ipv6Addr>().unwrap().octets());
        let (v4, v6) =
            (["192.0.2.1:12345", "198.51.100.2:1883"], ["[2001:db8::1]:1", "[::2]:65535"]);
        for (header, ends) in [
            (b"PROXY TCP4 192.0.2.1 198.51.100.2 12345 1883\r\n".to_vec(), Some(v4)),
            (b"PROXY TCP6 2001:db8::1 ::2 1 65535\r\n".to_vec(), Some(v6)),
            (b"PROXY UNKNOWN\r\n".to_vec(), None),
            (b"PROXY UNKNOWN ::1 ::2 3 4\r\n".to_vec(), None),
            (binary(RELAYED, TCP_OVER_IPV4, &four), Some(v4)),
            (binary(RELAYED, TCP_OVER_IPV4, &[&four[..], &[4, 0, 1, 0]].concat()), Some(v4)),
            (
                binary(RELAYED, TCP_OVER_IPV6, &[&one[..], &two, &[0, 1, 255, 255]].concat()),
                Some(v6),
            ),
            (binary(LOCAL, TCP_OVER_IPV4, &four), None),
            (binary(RELAYED, 0x31, &[0; 216]), None),
        ] {
            (0..header.len()).for_each(|len| assert_eq!(parse(&header[..len]), Ok(None)));
            let ends = ends.map(|ends| ends.map(|end| end.parse().unwrap()));
            let ends = ends.map(|[source, destination]| Ends { source, destination });
            let followed = [&header[..], b"\x10\r\n"].concat();
            assert_eq!(parse(&followed), Ok(Some(Header { len: header.len(), ends })));
        }
    }

    #[test]
    fn anything_else_is_refused() {
        for bytes in [&b"\x10"[..], b"\x16\x03\x01", b"PROXY\n", b"POST", b"\r\n\r\n\x01"] {
            assert_eq!(parse(bytes), Err(ProxyError::Missing));
        }
        for bytes in [
            b"PROXY \n".to_vec(),
            b"PROXY TCP4 1.1.1.1 2.2.2.2 1 2\n".to_vec(),
            b"PROXY TCP4 1.1.1.1 2.2.2.2 1\r\n".to_vec(),
            b"PROXY TCP4 1.1.1.1 2.2.2.2 01 2\r\n".to_vec(),
            b"PROXY TCP4 1.1.1.1 2.2.2.2 1 65536\r\n".to_vec(),
            b"PROXY TCP4 ::1 ::2 1 2\r\n".to_vec(),
            [TEXT_SIGNATURE, &[b'x'; 101]].concat(),
            binary(0x11, TCP_OVER_IPV4, &[0; 12]),
            binary(RELAYED, 0x41, &[0; 12]),
            binary(RELAYED, TCP_OVER_IPV6, &[0; 35]),
        ] {
            assert_eq!(parse(&bytes), Err(ProxyError::Malformed), "{bytes:?}");
        }
        assert_eq!(parse(&binary(LOCAL, 0, &[0; 20_000])[..16]), Err(ProxyError::TooLong));
    }
}
