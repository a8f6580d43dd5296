//! `tercet acl`: shows and changes the access list.

use std::io::{self, Write};
use std::path::PathBuf;

use serde_json::{Value, json};
use tercet::import;

use super::Failure;
use super::api::Api;
use super::terminal::{write_json_line, write_table};
use super::user::{read, send_all};

const RESOURCES: [&str; 5] = ["topic", "stream", "queue", "group", "transaction"];

#[derive(clap::Subcommand)]
pub enum Acl {
    /// List the rules
    List(Api),
    /// Add a rule that allows. Once there is any rule, what none allows is denied
    Allow(Rule),
    /// Add a rule that denies, whatever the others allow
    Deny(Rule),
    /// Remove a rule, given as it was added
    Remove {
        #[arg(value_parser = ["allow", "deny"])]
        effect: String,
        #[command(flatten)]
        rule: Rule,
    },
    /// Remove every rule that the configuration does not declare. With none, every user may do everything
    Clear(Api),
    /// Add the rules of a Mosquitto ACL file
    Import {
        file: PathBuf,
        /// Show the rules, and change nothing
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        api: Api,
    },
}

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("resource").required(true).args(RESOURCES)))]
pub struct Rule {
    /// One or more, with commas between them
    #[arg(required = true, value_delimiter = ',', value_parser = ["publish", "subscribe", "administer"])]
    actions: Vec<String>,
    /// A topic filter, which may hold {user} and {client}
    #[arg(long, value_name = "FILTER")]
    topic: Option<String>,
    /// A stream's name, which may hold those too, and end in *
    #[arg(long, value_name = "NAME")]
    stream: Option<String>,
    /// The same for a queue
    #[arg(long, value_name = "NAME")]
    queue: Option<String>,
    /// The same for a consumer group
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// The same for a Kafka transactional id
    #[arg(long, value_name = "ID")]
    transaction: Option<String>,
    /// The user whom it is for [default: everyone]
    #[arg(long = "for", value_name = "USER")]
    subject: Option<String>,
    /// It is for clients that have not logged in
    #[arg(long, conflicts_with = "subject")]
    for_anonymous: bool,
    #[command(flatten)]
    api: Api,
}

impl Rule {
    fn send(&self, path: &str, effect: &str) -> Result<Value, Failure> {
        let mut rule =
            json!({ effect: self.actions, "user": self.subject, "anonymous": self.for_anonymous });
        let names = [&self.topic, &self.stream, &self.queue, &self.group, &self.transaction];
        RESOURCES.into_iter().zip(names).for_each(|(key, name)| rule[key] = json!(name));
        self.api.post(path, &json!({ "rules": [rule] }))
    }
}

impl Acl {
    pub fn run(self) -> Result<(), Failure> {
        let (api, answer, done) = match &self {
            Acl::List(api) => (api, api.get("/v1/rules")?, String::new()),
            Acl::Allow(rule) => (&rule.api, rule.send("/v1/rules", "allow")?, String::new()),
            Acl::Deny(rule) => (&rule.api, rule.send("/v1/rules", "deny")?, String::new()),
            Acl::Remove { effect, rule } => {
                (&rule.api, rule.send("/v1/rules/remove", effect)?, "removed".into())
            }
            Acl::Clear(api) => (api, api.delete("/v1/rules")?, String::new()),
            Acl::Import { file, dry_run, api } => {
                let rules = import::mosquitto_rules(&read(file)?)
                    .map_err(|it| format!("{file:?}, {it}"))?;
                let entries = rules.iter().map(|rule| serde_json::from_str(&rule.to_json()));
                let entries: Vec<Value> = entries.collect::<Result<_, _>>()?;
                let done = send_all(api, ("/v1/rules", "rules"), &entries, *dry_run)?;
                (api, json!({ "rules": entries }), done)
            }
        };
        if api.json {
            return Ok(write_json_line(&answer, &mut io::stdout())?);
        }
        let out = &mut io::stdout().lock();
        let rows: Vec<_> = answer["rules"].as_array().into_iter().flatten().map(row).collect();
        match self {
            Acl::List(_) | Acl::Clear(_) if rows.is_empty() => writeln!(
                out,
                "there are no rules, so whoever is let in may publish, subscribe and administer"
            )?,
            Acl::Import { dry_run: false, .. } => {}
            _ => write_table(
                &rows.into(),
                &["effect", "actions", "resource", "name", "for", "declared"],
                out,
            )?,
        }
        if answer["was_empty"] == true {
            writeln!(out, "this is the first rule: from now on, what no rule allows is denied")?;
        }
        if !done.is_empty() {
            writeln!(out, "{done}")?;
        }
        Ok(())
    }
}

fn row(rule: &Value) -> Value {
    let effect = if rule["deny"].is_array() { "deny" } else { "allow" };
    let actions: Vec<_> =
        rule[effect].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
    let resource = RESOURCES.into_iter().find(|key| rule[key].is_string()).unwrap_or_default();
    let subject = match (rule["user"].as_str(), rule["anonymous"] == true) {
        (Some(user), _) => user,
        (None, true) => "(anonymous)",
        (None, false) => "(everyone)",
    };
    let declared = rule["declared"] == true;
    json!({ "effect": effect, "actions": actions.join(","), "resource": resource, "name": rule[resource], "for": subject, "declared": declared })
}
