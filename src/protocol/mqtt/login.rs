//! How an MQTT client shows who it is: by CONNECT's password, by its certificate, or by SCRAM in
//! MQTT 5's AUTH packets (section 4.12). CONNECT is put aside meanwhile, and then read again.

use super::{Connection, Violation};
use crate::auth::{Identity, LoginError, Verified};
use crate::codec::mqtt::{
    Auth, Connect, FixedHeader, Packet, Properties, Property, ReasonCode, Version,
};
use crate::engine::Token;
use crate::message::Origin;
use crate::protocol::sasl::{Mechanism, Progress, Sasl};
use crate::protocol::{Context, Hangup};

#[derive(Debug, Default)]
pub(super) struct Login {
    /// CONNECT's Authentication Method. The client may use it again at any time.
    method: Option<Mechanism>,
    sasl: Option<Sasl>,
    connect: Option<(FixedHeader, Vec<u8>)>,
}

/// A login that has succeeded.
#[derive(Debug, Default)]
pub(super) struct Entrant {
    pub identity: Option<Identity>,
    /// The method and the server's proof, for CONNACK.
    pub properties: Vec<u8>,
}

impl From<LoginError> for Violation {
    fn from(error: LoginError) -> Self {
        let reason = match error {
            LoginError::Wrong(_) => ReasonCode::BadUserNameOrPassword,
            LoginError::Unavailable(_) => ReasonCode::ServerUnavailable,
            _ => ReasonCode::NotAuthorized,
        };
        Self::new(reason, error)
    }
}

/// A log line may say why a login failed, and its client is never told.
pub(super) fn told(reason: ReasonCode, detail: &str) -> &str {
    match reason {
        ReasonCode::BadUserNameOrPassword => "the user name or password is wrong",
        ReasonCode::ServerUnavailable => "the broker cannot take the connection now; try again",
        _ => detail,
    }
}

fn properties(method: Mechanism, data: &str) -> Result<Vec<u8>, Violation> {
    let mut block = Vec::new();
    [Property::AuthenticationMethod(method.name()), Property::AuthenticationData(data.as_bytes())]
        .iter()
        .try_for_each(|property| property.encode(&mut block))
        .map_err(|error| Violation::new(ReasonCode::ProtocolError, error))?;
    Ok(block)
}

impl Connection {
    /// `None` if the login goes on.
    pub(super) fn begin_login(
        &mut self,
        connect: &Connect<'_>,
        (header, body): (FixedHeader, &[u8]),
        cx: &mut Context<'_>,
    ) -> Result<Option<Entrant>, Violation> {
        let has_logins = cx.catalog.policy.has_logins();
        let parked =
            |method| Box::new(Login { method, sasl: None, connect: Some((header, body.into())) });
        match (connect.properties.authentication_method(), connect.password) {
            (Some(name), _) => {
                let method = Mechanism::among(Mechanism::SCRAM, name).filter(|_| has_logins);
                let method = method.ok_or_else(|| {
                    let detail = match has_logins {
                        true => "the methods of authentication are SCRAM-SHA-256 and SCRAM-SHA-512",
                        false => "no method of authentication is offered",
                    };
                    Violation::new(ReasonCode::BadAuthenticationMethod, detail)
                })?;
                self.login = Some(parked(Some(method)));
                self.step(Sasl::Chosen(method), connect.properties, cx).map(|()| None)
            }
            (None, Some(password)) if has_logins && !password.is_empty() => {
                let credentials = (connect.username.unwrap_or_default(), password);
                cx.check_password(
                    credentials,
                    (connect.client_id, Origin::Mqtt),
                    Token::default(),
                )?;
                self.login = Some(parked(None));
                Ok(None)
            }
            // A name with no password proves nothing, and many libraries always send one.
            (None, _) => {
                Ok(Some(Entrant { identity: cx.identity_unasked()?, ..Entrant::default() }))
            }
        }
    }

    pub(super) fn is_logging_in(&self) -> bool {
        self.session.is_none() && self.login.is_some()
    }

    /// Whether the client must wait for its password to be checked.
    pub(super) fn is_being_checked(&self) -> bool {
        self.login.as_ref().is_some_and(|login| login.method.is_none())
    }

    pub(super) fn checked(
        &mut self,
        verified: Verified,
        cx: &mut Context<'_>,
    ) -> Result<(), Hangup> {
        let parked = self.login.take().and_then(|login| login.connect);
        let (header, body) = parked.expect("only a CONNECT has its password checked");
        let entrant =
            verified.map(|identity| Entrant { identity: Some(identity), ..Entrant::default() });
        (entrant.map_err(Violation::from))
            .and_then(|entrant| self.connect(header, &body, Some(entrant), cx).map(drop))
            .map_err(|violation| self.refuse(violation, cx))
    }

    /// Takes AUTH, or whatever else comes before a login has ended (MQTT-3.1.2-30).
    pub(super) fn authenticate(
        &mut self,
        header: FixedHeader,
        body: &[u8],
        cx: &mut Context<'_>,
    ) -> Result<(), Violation> {
        let out_of_place = |detail| Violation::new(ReasonCode::ProtocolError, detail);
        let version = self.version.unwrap_or(Version::V5);
        let (Packet::Auth(auth), Some(login)) =
            (Packet::decode(header, body, version)?, &mut self.login)
        else {
            return Err(out_of_place(
                "only a client that has named a method sends AUTH, and until CONNACK nothing else",
            ));
        };
        let method =
            login.method.filter(|it| auth.properties.authentication_method() == Some(it.name()));
        // MQTT-4.12.0-5 and MQTT-4.12.1-1
        let method =
            method.ok_or_else(|| out_of_place("AUTH must name the method that CONNECT did"))?;
        let sasl = match (auth.reason, login.sasl.take()) {
            (ReasonCode::ContinueAuthentication, Some(sasl)) => sasl,
            (ReasonCode::ReAuthenticate, None) => Sasl::Chosen(method),
            _ => return Err(out_of_place("this AUTH is not the next step of authentication")),
        };
        self.step(sasl, auth.properties, cx).map_err(|violation| match violation {
            // DISCONNECT has no such code.
            Violation(ReasonCode::BadUserNameOrPassword, _) if self.session.is_some() => {
                Violation::new(ReasonCode::NotAuthorized, "the client could not authenticate again")
            }
            other => other,
        })
    }

    fn step(
        &mut self,
        sasl: Sasl,
        given: Properties<'_>,
        cx: &mut Context<'_>,
    ) -> Result<(), Violation> {
        let login = self.login.as_mut().expect("an exchange belongs to a login");
        let method = login.method.expect("an exchange has a method");
        let data = given.authentication_data().unwrap_or_default();
        let (reason, data) = match sasl.step(data, ("", Origin::Mqtt), Token::default(), cx)? {
            Progress::Challenge(next, challenge) => {
                login.sasl = Some(next);
                (ReasonCode::ContinueAuthentication, challenge)
            }
            Progress::Done(identity, proof) => match login.connect.take() {
                Some((header, body)) => {
                    let entrant = Entrant { identity, properties: properties(method, &proof)? };
                    return self.connect(header, &body, Some(entrant), cx).map(drop);
                }
                None if identity == cx.pass.identity() => (ReasonCode::Success, proof),
                None => return Err(LoginError::ActingForOther.into()),
            },
            Progress::Checking => unreachable!("SCRAM has no password to check"),
        };
        let block = properties(method, &data)?;
        // The reason code, and at most three bytes for the length of the properties.
        self.reasons.check_room(4 + block.len())?;
        let auth = Auth { reason, properties: Properties::from_encoded(&block) };
        auth.encode(Version::V5, cx.out.bytes()).expect("its properties have been encoded");
        Ok(())
    }
}
