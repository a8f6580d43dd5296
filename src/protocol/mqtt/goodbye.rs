//! The last packet that the broker sends on a connection which it ends.

use super::{Connection, Violation, login};
use crate::codec::mqtt::{self as codec, ConnAck, Disconnect, ReasonCode, Version};
use crate::protocol::{Context, Hangup};

impl Connection {
    /// Says why, as far as the version can.
    #[cold]
    pub(super) fn refuse(
        &self,
        Violation(reason, detail): Violation,
        cx: &mut Context<'_>,
    ) -> Hangup {
        self.say_goodbye(reason, login::told(reason, &detail), cx);
        Hangup::Fault(detail.into())
    }

    pub(super) fn say_goodbye(&self, reason: ReasonCode, detail: &str, cx: &mut Context<'_>) {
        use ReasonCode::*;
        let encode = |properties: codec::Properties<'_>, out: &mut Vec<u8>| match (
            self.version,
            self.session.as_ref().filter(|session| session.greeting.is_none()),
        ) {
            (Some(Version::V5), Some(_)) => {
                Disconnect { reason, properties }.encode(Version::V5, out)
            }
            // CONNACK has no code for these, so a client that still waits for it is told nothing.
            (_, None)
                if matches!(
                    reason,
                    SessionTakenOver | ServerShuttingDown | KeepAliveTimeout | MaximumConnectTime
                ) =>
            {
                Ok(())
            }
            (Some(Version::V5), None) => {
                ConnAck { properties, ..ConnAck::new(reason) }.encode(Version::V5, out)
            }
            // Before MQTT 5, any other bad CONNECT is met with a bare close (MQTT-3.1.4-1).
            (_, None)
                if matches!(
                    reason,
                    ClientIdentifierNotValid
                        | UnsupportedProtocolVersion
                        | QuotaExceeded
                        | ServerUnavailable
                        | BadUserNameOrPassword
                        | NotAuthorized
                ) =>
            {
                ConnAck::new(reason).encode(Version::V311, out)
            }
            _ => Ok(()),
        };
        self.reasons.write(detail, cx.out.bytes(), encode);
    }
}
