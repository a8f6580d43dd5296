//! `tercet user`: lists, adds, changes, removes and imports users.
//!
//! A password is hashed here, so only its hash reaches the broker.

use std::io::{self, BufRead, IsTerminal, Write};
use std::path::PathBuf;

use serde_json::{Value, json};
use tercet::{PasswordHash, import};

use super::Failure;
use super::api::{Api, escaped};
use super::terminal::{write_json_line, write_table};

/// As many as the broker takes in one request.
pub const BATCH: usize = 1000;

#[derive(clap::Subcommand)]
pub enum User {
    /// List the users
    List(Api),
    /// Add a user. The password is asked for, or read from standard input
    Add {
        name: String,
        /// It is above the access list, and manages it and the users
        #[arg(long)]
        admin: bool,
        /// A client id that no other user may have; repeatable
        #[arg(long, value_name = "ID")]
        client: Vec<String>,
        /// It logs in with a certificate, a token or the login service
        #[arg(long, conflicts_with = "iterations")]
        no_password: bool,
        #[command(flatten)]
        hashing: Hashing,
        #[command(flatten)]
        api: Api,
    },
    /// Give a user a new password, which ends the connections that used the old one
    Password {
        name: String,
        #[command(flatten)]
        hashing: Hashing,
        #[command(flatten)]
        api: Api,
    },
    /// Change whether a user is an administrator, or its client ids
    #[command(group(clap::ArgGroup::new("change").required(true).multiple(true)))]
    Set {
        name: String,
        #[arg(long, value_name = "true|false", group = "change")]
        admin: Option<bool>,
        /// The client ids that no other user may have, in place of those that it has; repeatable
        #[arg(long, value_name = "ID", group = "change")]
        client: Vec<String>,
        /// It has none but its name
        #[arg(long, group = "change", conflicts_with = "client")]
        no_clients: bool,
        #[command(flatten)]
        api: Api,
    },
    /// Remove a user, with its connections and its stored sessions
    Delete {
        name: String,
        #[command(flatten)]
        api: Api,
    },
    /// Add the users of a Mosquitto password file, or give them its passwords
    Import {
        file: PathBuf,
        /// Check the file, and change nothing
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        api: Api,
    },
    /// Print a password's hash, for `password_hash` in the configuration file
    Hash {
        #[command(flatten)]
        hashing: Hashing,
        /// Print it as JSON
        #[arg(long)]
        json: bool,
    },
}

#[derive(clap::Args)]
pub struct Hashing {
    /// More make the hash dearer to guess at, and each login slower. Kafka's SCRAM takes up to 16384
    #[arg(long, value_name = "N", default_value_t = 4096)]
    iterations: u32,
}

impl Hashing {
    fn read(&self) -> Result<PasswordHash, Failure> {
        let mut password = Vec::new();
        if io::stdin().is_terminal() {
            password = rpassword::prompt_password("New password: ")?.into();
            if rpassword::prompt_password("Once more: ")?.as_bytes() != password {
                return Err("the two passwords differ".into());
            }
        } else {
            io::stdin().lock().read_until(b'\n', &mut password)?;
            for end in [b'\n', b'\r'] {
                password.pop_if(|last| *last == end);
            }
        }
        Ok(PasswordHash::with_iterations(password, self.iterations)?)
    }
}

impl User {
    pub fn run(self) -> Result<(), Failure> {
        let path = |name: &str| format!("/v1/users/{}", escaped(name));
        let (api, answer, done) = match &self {
            User::List(api) => (api, api.get("/v1/users")?, None),
            User::Add { name, admin, client, no_password, hashing, api } => {
                let hash = (!no_password).then(|| hashing.read()).transpose()?;
                let body = json!({ "name": name, "password_hash": hash, "admin": admin, "clients": client });
                (api, api.post("/v1/users", &body)?, Some(format!("added {name:?}")))
            }
            User::Password { name, hashing, api } => {
                let body = json!({ "password_hash": hashing.read()? });
                (api, api.patch(&path(name), &body)?, Some(format!("changed {name:?}")))
            }
            User::Set { name, admin, client, no_clients, api } => {
                let clients = (*no_clients || !client.is_empty()).then_some(client);
                let body = json!({ "admin": admin, "clients": clients });
                (api, api.patch(&path(name), &body)?, Some(format!("changed {name:?}")))
            }
            User::Delete { name, api } => {
                (api, api.delete(&path(name))?, Some(format!("deleted {name:?}")))
            }
            User::Import { file, dry_run, api } => {
                let users = import::mosquitto_users(&read(file)?)
                    .map_err(|it| format!("{file:?}, {it}"))?;
                let entry = |user: &tercet::User| json!({ "name": user.name(), "password_hash": user.password_hash() });
                let entries: Vec<_> = users.iter().map(entry).collect();
                let done = send_all(api, ("/v1/passwords", "users"), &entries, *dry_run)?;
                let names: Vec<_> = users.iter().map(tercet::User::name).collect();
                (api, json!({ "users": names }), Some(done))
            }
            User::Hash { hashing, json: true } => {
                return Ok(write_json_line(
                    &json!({ "password_hash": hashing.read()? }),
                    &mut io::stdout(),
                )?);
            }
            User::Hash { hashing, .. } => {
                return Ok(writeln!(io::stdout(), "{}", hashing.read()?)?);
            }
        };
        match done {
            _ if api.json => Ok(write_json_line(&answer, &mut io::stdout())?),
            Some(done) => Ok(writeln!(io::stdout(), "{done}")?),
            None => Ok(write_table(
                &answer["users"],
                &["name", "admin", "has_password", "declared", "clients"],
                &mut io::stdout().lock(),
            )?),
        }
    }
}

pub fn read(file: &std::path::Path) -> Result<Vec<u8>, Failure> {
    Ok(std::fs::read(file).map_err(|error| format!("cannot read {file:?}: {error}"))?)
}

/// Posts `entries` in batches, each under `key`, and says what was done.
pub fn send_all(
    api: &Api,
    (path, key): (&str, &str),
    entries: &[Value],
    is_dry: bool,
) -> Result<String, Failure> {
    let count = entries.len();
    if count == 0 {
        return Err(format!("the file has no {key}").into());
    } else if is_dry {
        return Ok(format!("would import {count} {key}; nothing was changed"));
    }
    for (index, batch) in entries.chunks(BATCH).enumerate() {
        api.post(path, &json!({ key: batch })).map_err(|error| match index * BATCH {
            0 => error,
            done => format!(
                "{error}; {done} of {count} {key} were imported, and it is safe to run this again"
            )
            .into(),
        })?;
    }
    Ok(format!("imported {count} {key}"))
}
