//! A broker's address as people type it.

/// `HOST:PORT`, or a port alone for loopback. The host is kept as it was typed, since it is what a
/// certificate is checked against.
pub fn parse(text: &str) -> Result<String, String> {
    if let Ok(port) = text.trim_start_matches(':').parse::<u16>() {
        return Ok(format!("127.0.0.1:{port}"));
    }
    match text.rsplit_once(':') {
        Some((host, port)) if (1..=255).contains(&host.len()) && port.parse::<u16>().is_ok() => {
            Ok(text.into())
        }
        _ => Err("expected HOST:PORT or PORT".into()),
    }
}
