//! `tercet client`: lists the connected clients, and ends their connections.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::Failure;
use super::api::{Api, escaped};
use super::terminal::{write_json_line, write_table};

const PROTOCOLS: [&str; 3] = ["mqtt", "kafka", "amqp"];
const COLUMNS: [&str; 8] = [
    "connection",
    "protocol",
    "user",
    "peer",
    "connected_seconds",
    "silent_seconds",
    "unsent_bytes",
    "client",
];

#[derive(clap::Subcommand)]
pub enum Client {
    /// List the clients that are connected
    List {
        /// Only those whose id has this in it
        #[arg(value_name = "TEXT")]
        containing: Option<String>,
        /// Only those of this protocol
        #[arg(long, value_parser = PROTOCOLS)]
        protocol: Option<String>,
        #[command(flatten)]
        api: Api,
    },
    /// Close every connection that has a client id. Nothing keeps the client from coming back
    Kick {
        /// An MQTT or Kafka client id, or an AMQP container id
        #[arg(value_name = "ID", required_unless_present = "connection")]
        client: Option<String>,
        /// Only this connection, as `tercet client list` names it
        #[arg(long)]
        connection: Option<String>,
        /// Only those of this protocol
        #[arg(long, value_parser = PROTOCOLS)]
        protocol: Option<String>,
        #[command(flatten)]
        api: Api,
    },
}

impl Client {
    pub fn run(self) -> Result<(), Failure> {
        let out = &mut io::BufWriter::new(io::stdout().lock());
        match self {
            Client::List { containing, protocol, api } => {
                let mut path =
                    format!("/v1/clients?containing={}", escaped(&containing.unwrap_or_default()));
                path.extend(protocol.map(|protocol| format!("&protocol={protocol}")));
                let clients = every_page(&path, &api)?;
                match api.json {
                    true => write_json_line(&json!({ "clients": clients }), out)?,
                    false => write_table(&clients, &COLUMNS, out)?,
                }
            }
            Client::Kick { client, connection, protocol, api } => {
                let who =
                    json!({ "client": client, "connection": connection, "protocol": protocol });
                match api.post("/v1/clients/kick", &who)? {
                    answer if api.json => write_json_line(&answer, out)?,
                    answer => {
                        let count = answer["kicked"].as_array().map_or(0, Vec::len);
                        writeln!(out, "closed {count} connection(s)")?;
                    }
                }
            }
        }
        Ok(out.flush()?)
    }
}

fn every_page(path: &str, api: &Api) -> Result<Value, Failure> {
    let (mut clients, mut after) = (Vec::new(), String::new());
    loop {
        let mut page = api.get(&format!("{path}{after}"))?;
        clients.append(page["clients"].as_array_mut().unwrap_or(&mut Vec::new()));
        let Some(next) = page["next"].as_str() else { return Ok(clients.into()) };
        after = format!("&after={}", escaped(next));
    }
}
