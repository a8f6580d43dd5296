//! All that decides who is let in and what each may do: what is declared, and what is stored.

use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;
use std::sync::Arc;

use super::{
    AccessEdit, AccessError, IN_PROCESS, Identity, LoginError, PasswordHash, Permit, Proof,
    Registry, Rule, User, Who,
};

/// Which clients are let in without a login.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Anonymous {
    /// Those on loopback, until there is a user or another way to log in. The HTTP API stays open
    /// to them until there is an administrator.
    #[default]
    Auto,
    Never,
    Loopback,
    Always,
}

impl Anonymous {
    const NAMES: [(Self, &str); 4] = [
        (Self::Auto, "auto"),
        (Self::Never, "false"),
        (Self::Loopback, "loopback"),
        (Self::Always, "true"),
    ];
}

impl FromStr for Anonymous {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let named = Self::NAMES.into_iter().find(|(_, name)| name.eq_ignore_ascii_case(text));
        Ok(named.ok_or("expected true, false, loopback or auto")?.0)
    }
}

impl fmt::Display for Anonymous {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::NAMES[*self as usize].1)
    }
}

/// What the configuration says.
#[derive(Clone, Debug, Default)]
pub struct Declared {
    pub registry: Registry,
    pub anonymous: Anonymous,
    /// There is a key for tokens, a hook or a login service.
    pub has_outside_logins: bool,
}

impl Declared {
    pub fn new(users: &[User], rules: &[Rule]) -> Result<Self, AccessError> {
        let mut registry = Registry::default();
        let users = users.iter().cloned().map(AccessEdit::AddUser);
        for edit in users.chain(rules.iter().cloned().map(AccessEdit::AddRule)) {
            registry.apply(&edit)?;
        }
        Ok(Self { registry, ..Self::default() })
    }
}

/// A declared user hides a stored one of the same name. The rules of both apply.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub declared: Arc<Declared>,
    pub stored: Registry,
}

fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

impl Policy {
    fn registries(&self) -> impl Iterator<Item = &Registry> {
        [&self.declared.registry, &self.stored].into_iter()
    }

    pub fn user(&self, name: &str) -> Option<&User> {
        self.registries().find_map(|registry| registry.user(name))
    }

    pub(super) fn password_of(&self, name: &str) -> Option<&PasswordHash> {
        self.user(name)?.password.as_ref()
    }

    /// Whether there is anything to check a password against.
    pub fn has_logins(&self) -> bool {
        self.declared.has_outside_logins || self.registries().any(|it| it.counts.users > 0)
    }

    pub fn has_admin(&self) -> bool {
        self.registries().any(|it| it.counts.admins > 0)
    }

    pub fn has_rules(&self) -> bool {
        self.registries().any(|it| it.counts.rules > 0)
    }

    /// Whether a permit can depend on which streams and queues there are.
    pub fn has_shadows(&self) -> bool {
        self.registries().any(|it| it.counts.shadowing > 0)
    }

    pub fn admits_anonymous(&self, local: SocketAddr, peer: SocketAddr) -> bool {
        let is_near = is_loopback(local) && is_loopback(peer);
        match self.declared.anonymous {
            Anonymous::Auto => is_near && !self.has_logins(),
            Anonymous::Never => false,
            Anonymous::Loopback => is_near,
            Anonymous::Always => true,
        }
    }

    /// Whether an HTTP caller who has not logged in is an administrator. Somebody must be able to
    /// make the first one, and a broker that asks for no login has no other way to be managed.
    pub fn has_anonymous_admin(&self, peer: SocketAddr) -> bool {
        let is_near = is_loopback(peer);
        match self.declared.anonymous {
            _ if self.has_admin() => false,
            Anonymous::Never => false,
            Anonymous::Auto | Anonymous::Loopback => is_near,
            Anonymous::Always => is_near || !(self.has_logins() || self.has_rules()),
        }
    }

    /// Whether a login still holds.
    pub fn honours(&self, identity: &Identity) -> bool {
        match identity.proof {
            Proof::Password(stamp) => {
                self.password_of(&identity.user).map(PasswordHash::stamp) == Some(stamp)
            }
            Proof::Certificate | Proof::Token(_) | Proof::Vouched => true,
        }
    }

    /// Fails if the client id is reserved for another user.
    pub fn check_client(&self, user: Option<&str>, client: &str) -> Result<(), LoginError> {
        let is_taken = self.owner_of(client).is_some_and(|owner| Some(owner) != user);
        if is_taken && !self.is_admin(user) { Err(LoginError::ClientTaken) } else { Ok(()) }
    }

    fn owner_of(&self, client: &str) -> Option<&str> {
        self.registries().find_map(|registry| registry.owner_of(client))
    }

    fn is_admin(&self, user: Option<&str>) -> bool {
        user.is_some_and(|name| name == IN_PROCESS || self.user(name).is_some_and(|it| it.is_admin))
    }

    /// `is_exclusive` says that no other client can have the id meanwhile, as in MQTT. Otherwise
    /// anyone could claim any, so `{client}` allows something only to the id's owner.
    pub fn permit(&self, user: Option<Arc<str>>, client: &str, is_exclusive: bool) -> Permit {
        if self.is_admin(user.as_deref()) {
            return Permit::admin(user);
        }
        let owns_client = user
            .as_deref()
            .is_some_and(|user| user == client || self.owner_of(client) == Some(user));
        let permit = Permit::open(user.clone(), owns_client);
        if !self.has_rules() {
            return permit;
        }
        let whos = [Who::Everyone, user.map_or(Who::Anonymous, |name| Who::User(name[..].into()))];
        let sets = self.registries().flat_map(|it| whos.iter().filter_map(|who| it.set_of(who)));
        permit.ruled_by(sets.cloned().collect(), client, owns_client || is_exclusive)
    }

    /// The policy after all of `edits`, which change what is stored.
    pub fn edited(&self, edits: &[AccessEdit]) -> Result<Self, AccessError> {
        let (declared, mut new) = (&self.declared.registry, self.clone());
        let declared_user = |name: &str| AccessError::Declared(format!("the user {name:?}"));
        for edit in edits {
            match edit {
                AccessEdit::AddUser(user) | AccessEdit::PutUser(user) => {
                    match declared.user(user.name()) {
                        Some(_) => return Err(declared_user(user.name())),
                        None => declared.check_claims(user)?,
                    }
                }
                AccessEdit::RemoveUser(name)
                    if declared.user(name).is_some() && new.stored.user(name).is_none() =>
                {
                    return Err(declared_user(name));
                }
                AccessEdit::RemoveRule(rule)
                    if declared.has_rule(rule) && !new.stored.has_rule(rule) =>
                {
                    return Err(AccessError::Declared(format!("the rule `{rule}`")));
                }
                _ => {}
            }
            new.stored.apply(edit)?;
        }
        let is_meant = edits.iter().any(|edit| matches!(edit, AccessEdit::ClearRules));
        if self.has_rules() && !new.has_rules() && !is_meant {
            Err(AccessError::LastRule)
        } else {
            Ok(new)
        }
    }
}
