//! A user: a name, perhaps a password, and the client ids that are its alone.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Deserialize;

use super::{AccessError, PasswordHash};

pub(super) const LONGEST_NAME: usize = 256;
const MOST_CLIENTS: usize = 1000;
/// The user of clients within the broker's own process, who is an administrator. No login gives it.
pub const IN_PROCESS: &str = "(in-process)";

/// A user of all three protocols and of the HTTP API.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User {
    pub(crate) name: Arc<str>,
    pub(crate) password: Option<PasswordHash>,
    pub(crate) is_admin: bool,
    pub(crate) clients: BTreeSet<String>,
}

impl User {
    /// With no password it can log in only by a certificate, a token, the hook or the login service.
    pub fn new(name: &str) -> Result<Self, AccessError> {
        check_name(name)?;
        Ok(Self { name: name.into(), password: None, is_admin: false, clients: BTreeSet::new() })
    }

    /// Only a hash of it is kept.
    pub fn with_password(self, password: impl AsRef<[u8]>) -> Result<Self, AccessError> {
        let hash = PasswordHash::repeatable(&self.name, password.as_ref())?;
        Ok(self.with_password_hash(hash))
    }

    pub fn with_password_hash(self, hash: PasswordHash) -> Self {
        Self { password: Some(hash), ..self }
    }

    /// An administrator is above the access list, and manages it and the users.
    pub fn admin(self, is_admin: bool) -> Self {
        Self { is_admin, ..self }
    }

    /// Reserves a client id for this user. Its own name is always reserved.
    pub fn with_client(mut self, id: &str) -> Result<Self, AccessError> {
        if !(1..=LONGEST_NAME).contains(&id.len()) {
            let reason = format!("a reserved client id is 1 to {LONGEST_NAME} bytes");
            return Err(AccessError::Invalid(reason));
        } else if self.clients.len() >= MOST_CLIENTS {
            return Err(AccessError::TooMany("a user has at most 1,000 reserved client ids"));
        }
        self.clients.insert(id.into());
        Ok(self)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn password_hash(&self) -> Option<&PasswordHash> {
        self.password.as_ref()
    }
}

pub(super) fn check_name(name: &str) -> Result<(), AccessError> {
    if name == IN_PROCESS {
        return Err(AccessError::Invalid(format!("the name {IN_PROCESS} is the broker's own")));
    }
    let is_valid = (1..=LONGEST_NAME).contains(&name.len()) && !name.contains(char::is_control);
    is_valid.then_some(()).ok_or_else(|| {
        AccessError::Invalid(format!(
            "a user's name is 1 to {LONGEST_NAME} bytes, with no control character"
        ))
    })
}

/// What a client chose, fit for a log line.
pub(super) fn quoted(text: &str) -> String {
    format!("{:?}", &text[..text.floor_char_boundary(LONGEST_NAME)])
}

/// A user as the configuration file and the HTTP API write one.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UserText {
    pub name: String,
    pub password: Option<String>,
    pub password_hash: Option<PasswordHash>,
    #[serde(default)]
    pub admin: bool,
    #[serde(default)]
    pub clients: Vec<String>,
}

impl TryFrom<UserText> for User {
    type Error = AccessError;

    fn try_from(text: UserText) -> Result<Self, AccessError> {
        let user = User::new(&text.name)?.admin(text.admin);
        let user = text.clients.iter().try_fold(user, |user, id| user.with_client(id))?;
        match (text.password, text.password_hash) {
            (Some(_), Some(_)) => {
                Err(AccessError::invalid("give password or password_hash, not both"))
            }
            (Some(password), None) => user.with_password(password),
            (None, password) => Ok(User { password, ..user }),
        }
    }
}
