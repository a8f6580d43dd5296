//! `/v1/users`, `/v1/passwords` and `/v1/rules`. No answer holds a password or its hash.

use std::sync::Arc;

use axum::Json;
use axum::extract::Path;
use axum::extract::rejection::{JsonRejection, PathRejection};
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Problem, Shards};
use crate::auth::{AccessEdit, AccessError, PasswordHash, Policy, Rule, RuleText, User, UserText};
use crate::engine::access::AccessRequest;
use crate::engine::{Reply, Request};
use crate::mesh::Core;
use crate::shard::Command;

type Name = Result<Path<String>, PathRejection>;
type Body<T> = Result<Json<T>, JsonRejection>;
type Answered = Result<Json<Value>, Problem>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct UserChange {
    password: Option<String>,
    password_hash: Option<PasswordHash>,
    admin: Option<bool>,
    clients: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Passwords {
    users: Vec<Password>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Password {
    name: String,
    password_hash: PasswordHash,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Rules {
    rules: Vec<RuleText>,
}

impl From<AccessError> for Problem {
    fn from(error: AccessError) -> Self {
        let status = match error {
            AccessError::Invalid(_) | AccessError::TooMany(_) => StatusCode::BAD_REQUEST,
            AccessError::NoSuchUser(_) | AccessError::NoSuchRule(_) => StatusCode::NOT_FOUND,
            AccessError::DiskUnavailable => StatusCode::INSUFFICIENT_STORAGE,
            AccessError::UserExists(_)
            | AccessError::Declared(_)
            | AccessError::ClientTaken { .. }
            | AccessError::LastRule => StatusCode::CONFLICT,
        };
        Problem(status, error.to_string())
    }
}

impl Shards {
    async fn ask_access(&self, request: AccessRequest) -> Result<Arc<Policy>, Problem> {
        match self.request(Request::Access(request)).await? {
            Reply::Access(result) => Ok(result?),
            other => unreachable!("access is not answered with {other:?}"),
        }
    }

    pub(super) async fn policy(&self) -> Result<Arc<Policy>, Problem> {
        self.ask(Core(0), Command::Policy).await
    }

    async fn edit(&self, edits: Vec<AccessEdit>) -> Result<Arc<Policy>, Problem> {
        self.ask_access(AccessRequest::Edit(edits)).await
    }
}

fn describe(user: &User, policy: &Policy) -> Value {
    json!({
        "name": user.name(),
        "admin": user.is_admin,
        "has_password": user.password.is_some(),
        "clients": user.clients,
        "declared": policy.declared.registry.user(user.name()).is_some(),
    })
}

fn find<'a>(name: &str, policy: &'a Policy) -> Result<&'a User, AccessError> {
    policy.user(name).ok_or_else(|| AccessError::NoSuchUser(name.into()))
}

/// With a new salt, so that setting a password always ends the logins by the old one.
fn user_of(mut text: UserText) -> Result<User, AccessError> {
    if text.password_hash.is_none() {
        text.password_hash = text.password.take().map(PasswordHash::new).transpose()?;
    }
    text.try_into()
}

pub(super) async fn list_users(shards: Shards) -> Answered {
    let (policy, mut users) = (shards.policy().await?, Vec::new());
    let declared = &policy.declared.registry;
    users.extend(
        declared
            .users()
            .chain(policy.stored.users().filter(|it| declared.user(it.name()).is_none())),
    );
    users.sort_unstable_by_key(|user| user.name());
    Ok(Json(json!({ "users": Value::from_iter(users.iter().map(|user| describe(user, &policy))) })))
}

pub(super) async fn get_user(shards: Shards, name: Name) -> Answered {
    let policy = shards.policy().await?;
    Ok(Json(describe(find(&name?.0, &policy)?, &policy)))
}

pub(super) async fn add_user(
    shards: Shards,
    body: Body<UserText>,
) -> Result<(StatusCode, Json<Value>), Problem> {
    let user = user_of(body?.0)?;
    let policy = shards.edit(vec![AccessEdit::AddUser(user.clone())]).await?;
    tracing::info!(user = user.name(), admin = user.is_admin, "a user is added");
    Ok((StatusCode::CREATED, Json(describe(&user, &policy))))
}

pub(super) async fn change_user(shards: Shards, name: Name, body: Body<UserChange>) -> Answered {
    let (name, UserChange { password, password_hash, admin, clients }) = (name?.0, body?.0);
    let policy = shards.policy().await?;
    let old = find(&name, &policy)?;
    let user = user_of(UserText {
        name,
        password_hash: password_hash
            .or_else(|| old.password.clone().filter(|_| password.is_none())),
        password,
        admin: admin.unwrap_or(old.is_admin),
        clients: clients.unwrap_or_else(|| old.clients.iter().cloned().collect()),
    })?;
    let policy = shards.edit(vec![AccessEdit::PutUser(user.clone())]).await?;
    tracing::info!(user = user.name(), admin = user.is_admin, "a user is changed");
    Ok(Json(describe(&user, &policy)))
}

pub(super) async fn delete_user(shards: Shards, name: Name) -> Answered {
    let name = name?.0;
    shards.edit(vec![AccessEdit::RemoveUser(name[..].into())]).await?;
    tracing::info!(user = name, "a user is deleted");
    Ok(Json(json!({ "name": name })))
}

pub(super) async fn set_passwords(shards: Shards, body: Body<Passwords>) -> Answered {
    let (policy, users) = (shards.policy().await?, body?.0.users);
    let (count, edit) = (users.len(), |Password { name, password_hash }| {
        let user = policy.user(&name).cloned().map_or_else(|| User::new(&name), Ok)?;
        Ok(AccessEdit::PutUser(user.with_password_hash(password_hash)))
    });
    shards.edit(users.into_iter().map(edit).collect::<Result<_, AccessError>>()?).await?;
    tracing::info!("{count} users are added, or given a new password");
    Ok(Json(json!({ "count": count })))
}

fn listed(policy: &Policy) -> Json<Value> {
    let registries = [(&policy.declared.registry, true), (&policy.stored, false)];
    let rules = registries.into_iter().flat_map(|(registry, is_declared)| {
        RuleText::gather(registry.rules()).into_iter().map(move |rule| {
            let mut rule = json!(rule);
            rule["declared"] = is_declared.into();
            rule
        })
    });
    Json(json!({ "rules": Value::from_iter(rules) }))
}

pub(super) async fn list_rules(shards: Shards) -> Answered {
    Ok(listed(&*shards.policy().await?))
}

pub(super) async fn clear_rules(shards: Shards) -> Answered {
    let policy = shards.edit(vec![AccessEdit::ClearRules]).await?;
    tracing::info!("every stored rule is removed");
    Ok(listed(&policy))
}

pub(super) async fn add_rules(shards: Shards, body: Body<Rules>) -> Answered {
    edit_rules(&shards, body?.0, AccessEdit::AddRule, "added").await
}

pub(super) async fn remove_rules(shards: Shards, body: Body<Rules>) -> Answered {
    edit_rules(&shards, body?.0, AccessEdit::RemoveRule, "removed").await
}

async fn edit_rules(
    shards: &Shards,
    body: Rules,
    edit: fn(Rule) -> AccessEdit,
    done: &str,
) -> Answered {
    let rules =
        body.rules.into_iter().map(RuleText::into_rules).collect::<Result<Vec<_>, _>>()?.concat();
    let was_empty = !shards.policy().await?.has_rules();
    shards.edit(rules.iter().cloned().map(edit).collect()).await?;
    match &rules[..] {
        few @ ([_] | [_, _] | [_, _, _]) => {
            few.iter().for_each(|rule| tracing::info!("a rule is {done}: {rule}"))
        }
        many => tracing::info!("{} rules are {done}", many.len()),
    }
    Ok(Json(json!({ "rules": RuleText::gather(rules.iter()), "was_empty": was_empty })))
}
