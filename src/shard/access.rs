//! A shard's part in logins: it passes passwords out to be checked, and holds its connections to
//! each new policy.

use super::Server;
use crate::auth::{Check, Verified};
use crate::engine::access::Scope;
use crate::engine::{ConnectionId, Reply, Token};
use crate::protocol::Cause;

/// Whose password is being checked. It means something only to the shard that made it.
#[derive(Clone, Copy, Debug)]
pub struct Applicant(ConnectionId, Token);

impl Server {
    /// The driver must answer each with [`Command::Checked`](super::Command::Checked), if it is still wanted.
    pub fn poll_check(&mut self) -> Option<(Applicant, Box<Check>)> {
        self.engine.poll_check().map(|(id, token, check)| (Applicant(id, token), check))
    }

    pub(super) fn checked(&mut self, Applicant(id, token): Applicant, verified: Verified) {
        let now = self.connections.now.instant;
        let Some(connection) = self.connections.touch(id) else { return };
        connection.pass.end_check();
        // The wait was the broker's, so the client has its time to say who it is again.
        (connection.opened, connection.last_heard) = (now, now);
        self.call(id, |protocol, cx| protocol.reply(token, Reply::Checked(verified), cx));
        self.announce_arrival(id);
    }

    pub(super) fn review(&mut self, scope: &Scope) {
        for id in self.connections.ids() {
            let Some(connection) = self.connections.get(id).filter(|it| it.is_open()) else {
                continue;
            };
            let Some(client) = connection.protocol.client() else { continue };
            let permit = &connection.pass.permit;
            let is_concerned = match scope {
                Scope::All => true,
                Scope::Named(names) => {
                    names.contains(&**client) || permit.user().is_some_and(|it| names.contains(it))
                }
                Scope::Shadowed => permit.has_shadows(),
            };
            if is_concerned && connection.pass.is_inside() {
                self.review_connection(id);
            }
        }
    }

    fn review_connection(&mut self, id: ConnectionId) {
        let Some(origin) = self.connections.get(id).map(|it| it.socket.protocol) else { return };
        let entry = self.connections.call(id, self.engine.catalog(), |protocol, cx| {
            cx.readmit(protocol.client().map_or("", |client| client), origin)
        });
        if let Some(Err(cause)) = entry {
            return self.close(id, cause);
        }
        let now = self.connections.now.instant;
        let Some(connection) = self.connections.get(id).filter(|it| it.pass.permit.is_restricted())
        else {
            return;
        };
        let shares = self.engine.review_shares(id, &connection.pass.permit);
        let is_kept = shares.map_err(|denial| connection.pass.note(denial, now)).is_ok();
        self.connections.touch(id);
        self.call(id, |protocol, cx| protocol.review(cx));
        if !is_kept {
            self.report_denial(id);
            self.close(id, Cause::Forbidden);
        }
    }

    #[inline]
    pub(super) fn report_denial(&mut self, id: ConnectionId) {
        if let Some(denial) = self.connections.get(id).and_then(|it| it.pass.take_denial()) {
            self.report(id, &format!("is refused: {denial}"));
        }
    }
}
