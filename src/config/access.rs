//! The `[[users]]` and `[[rules]]` of a configuration file.

use super::file::{Declared, Row};
use super::form::{List, Parsed, Secret, Switch};
use super::{Config, ConfigError};
use crate::auth::{self, Rule, RuleText, User, UserText};

impl Declared for User {
    const KEYS: &[&str] = &["name", "password", "password_hash", "admin", "clients"];

    fn read(row: &Row<'_>) -> Result<Self, ConfigError> {
        let text = UserText {
            name: row.need("name", Parsed("NAME"))?,
            password: row.get("password", Secret(Parsed("TEXT")))?,
            password_hash: row.get("password_hash", Secret(Parsed("HASH")))?,
            admin: row.get("admin", Switch)?.unwrap_or(false),
            clients: row.get("clients", List(Parsed("ID"), "none"))?.unwrap_or_default(),
        };
        text.try_into().map_err(|error| row.error(error))
    }

    fn name(&self) -> Option<&str> {
        Some(User::name(self))
    }
}

/// One `[[rules]]` gives a rule for each of its actions.
#[derive(Clone, Debug)]
pub(crate) struct DeclaredRules(Vec<Rule>);

impl Declared for DeclaredRules {
    const KEYS: &[&str] =
        &["allow", "deny", "user", "anonymous", "topic", "stream", "queue", "group", "transaction"];

    fn read(row: &Row<'_>) -> Result<Self, ConfigError> {
        let actions =
            |key| row.get(key, List(Parsed("ACTION"), "none")).map(Option::unwrap_or_default);
        let text = |key| row.get(key, Parsed("TEXT"));
        let rules = RuleText {
            allow: actions("allow")?,
            deny: actions("deny")?,
            user: text("user")?,
            anonymous: row.get("anonymous", Switch)?.unwrap_or(false),
            topic: text("topic")?,
            stream: text("stream")?,
            queue: text("queue")?,
            group: text("group")?,
            transaction: text("transaction")?,
        };
        rules.into_rules().map(Self).map_err(|error| row.error(error))
    }
}

impl Config {
    /// Declares a user, as `[[users]]` does.
    pub fn add_user(&mut self, user: User) -> &mut Self {
        self.users.push(user);
        self
    }

    /// Declares a rule, as `[[rules]]` does.
    pub fn add_rule(&mut self, rule: Rule) -> &mut Self {
        self.rules.push(DeclaredRules(vec![rule]));
        self
    }

    pub(crate) fn access(&self, has_hook: bool) -> Result<auth::Declared, ConfigError> {
        let rules: Vec<_> = self.rules.iter().flat_map(|rules| rules.0.clone()).collect();
        let declared = auth::Declared::new(&self.users, &rules).map_err(|error| {
            ConfigError::new(format!("in the declared users and rules, {error}"))
        })?;
        let has_tokens = !self.jwt_keys.is_empty() || self.jwt_secret_file.is_some();
        let has_outside_logins = has_hook || has_tokens || self.login_url.is_some();
        Ok(auth::Declared { anonymous: self.allow_anonymous, has_outside_logins, ..declared })
    }
}
