//! How every Kafka connection begins: SASL PLAIN if there is a login, then a Metadata request,
//! whose answer shows that the broker has taken the connection.

use tercet::unstable::codec::kafka::StrBytes;
use tercet::unstable::codec::kafka::messages::{
    MetadataRequest, SaslAuthenticateRequest, SaslHandshakeRequest,
};

use super::{Correlation, check, version};
use crate::Result;
use crate::endpoint::Listener;
use crate::protocol::{Client, Port};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Handshake,
    Authenticate,
    Metadata,
    Ready,
}

pub struct Greeter {
    correlation: Correlation,
    step: Step,
    has_asked: bool,
    credentials: Vec<u8>,
    /// Who has the connection afterwards.
    then: Option<Box<dyn Client>>,
}

impl Greeter {
    pub fn new(end: &Listener, then: Option<Box<dyn Client>>) -> Self {
        let (step, credentials) = match &end.login {
            Some(login) => (Step::Handshake, login.sasl_plain()),
            None => (Step::Metadata, Vec::new()),
        };
        Self { correlation: Correlation::default(), step, has_asked: false, credentials, then }
    }
}

impl Client for Greeter {
    fn read(&mut self, input: &[u8], port: &mut Port<'_, '_>) -> Result<Option<usize>> {
        let (next, len) = match (self.step, &mut self.then) {
            (Step::Ready, Some(client)) => return client.read(input, port),
            (Step::Ready, None) if input.is_empty() => return Ok(None),
            (Step::Ready, None) => return Err("the broker answered no request".into()),
            (Step::Handshake, _) => {
                let read = self.correlation.read::<SaslHandshakeRequest>(input, version::SASL)?;
                let Some((response, len)) = read else { return Ok(None) };
                check("SaslHandshake", response.error_code)?;
                (Step::Authenticate, len)
            }
            (Step::Authenticate, _) => {
                let read =
                    self.correlation.read::<SaslAuthenticateRequest>(input, version::SASL)?;
                let Some((response, len)) = read else { return Ok(None) };
                check("SaslAuthenticate", response.error_code)
                    .map_err(|error| format!("the broker refused the login: {error}"))?;
                (Step::Metadata, len)
            }
            (Step::Metadata, _) => {
                let read = self.correlation.read::<MetadataRequest>(input, version::METADATA)?;
                let Some((_, len)) = read else { return Ok(None) };
                (Step::Ready, len)
            }
        };
        (self.step, self.has_asked) = (next, false);
        Ok(Some(len))
    }

    fn write(&mut self, port: &mut Port<'_, '_>) -> Result<()> {
        let has_asked = std::mem::replace(&mut self.has_asked, true);
        match self.step {
            Step::Ready => self.then.as_mut().map_or(Ok(()), |client| client.write(port)),
            _ if has_asked => Ok(()),
            Step::Handshake => {
                let plain = StrBytes::from_static_str("PLAIN");
                let request = SaslHandshakeRequest::default().with_mechanism(plain);
                self.correlation.write(port.out, version::SASL, &request)
            }
            Step::Authenticate => {
                let credentials = std::mem::take(&mut self.credentials).into();
                let request = SaslAuthenticateRequest::default().with_auth_bytes(credentials);
                self.correlation.write(port.out, version::SASL, &request)
            }
            Step::Metadata => {
                let request = MetadataRequest::default().with_topics(Some(Vec::new()));
                self.correlation.write(port.out, version::METADATA, &request)
            }
        }
    }

    fn is_ready(&self) -> bool {
        self.step == Step::Ready
    }
}
