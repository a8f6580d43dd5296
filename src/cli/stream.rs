//! `tercet stream`: creates, lists, describes, reads and deletes streams.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde_json::{Value, json};

use super::Failure;
use super::api::{Api, escaped};
use super::read::Read;
use super::terminal::write_json_line;

#[derive(clap::Subcommand)]
pub enum Stream {
    /// Create a stream
    Create {
        /// Its name, which is its Kafka topic
        name: String,
        /// Collect the messages that match this topic filter; may be repeated
        /// [default: the name, with each . read as /]
        #[arg(long = "filter", value_name = "FILTER")]
        filters: Vec<String>,
        /// How many partitions it has
        #[arg(long, value_name = "N", default_value_t = 1)]
        partitions: u32,
        /// A Kafka topic config, such as retention.ms=3600000; may be repeated
        #[arg(long = "config", value_name = "NAME=VALUE", value_parser = name_and_value)]
        configs: Vec<(String, String)>,
        #[command(flatten)]
        api: Api,
    },
    /// List the streams
    List(Api),
    /// Show a stream's configs, and the offsets and size of each partition
    Describe {
        name: String,
        #[command(flatten)]
        api: Api,
    },
    /// Print a stream's records as PARTITION@OFFSET TOPIC KEY VALUE, or as a line of JSON each
    Read(Read),
    /// Delete a stream, with its records and the offsets that groups have in it
    Delete {
        name: String,
        #[command(flatten)]
        api: Api,
    },
}

impl Stream {
    pub fn run(self) -> Result<(), Failure> {
        let mut out = io::stdout().lock();
        match self {
            Stream::Create { name, filters, partitions, configs, api } => {
                let configs: BTreeMap<_, _> = configs.into_iter().collect();
                let body = json!({ "name": name, "filters": filters, "partitions": partitions, "configs": configs });
                let stream = api
                    .post("/v1/streams", &body)
                    .map_err(|error| format!("cannot create {name:?}: {error}"))?;
                match api.json {
                    true => write_json_line(&stream, &mut out)?,
                    false => writeln!(out, "created {}", summary(&stream))?,
                }
            }
            Stream::Describe { name, api } => {
                match api.get(&format!("/v1/streams/{}", escaped(&name)))? {
                    stream if api.json => write_json_line(&stream, &mut out)?,
                    stream => describe(&stream, &mut out)?,
                }
            }
            Stream::Read(read) => read.run(&mut out)?,
            Stream::Delete { name, api } => {
                match api.delete(&format!("/v1/streams/{}", escaped(&name)))? {
                    stream if api.json => write_json_line(&stream, &mut out)?,
                    _ => writeln!(out, "deleted {name}")?,
                }
            }
            Stream::List(api) => match api.get("/v1/streams")? {
                list if api.json => write_json_line(&list, &mut out)?,
                list => {
                    for stream in list["streams"].as_array().into_iter().flatten() {
                        writeln!(out, "{}", summary(stream))?;
                    }
                }
            },
        }
        Ok(())
    }
}

fn describe(stream: &Value, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "{}", summary(stream))?;
    for (name, value) in stream["configs"].as_object().into_iter().flatten() {
        writeln!(out, "  {name} = {:?}", value.as_str().unwrap_or_default())?;
    }
    let columns = ["partition", "start", "stable", "end", "bytes"];
    writeln!(out, "{}", columns.map(|name| format!("{:>12}", name.to_uppercase())).join(" "))?;
    for partition in stream["offsets"].as_array().into_iter().flatten() {
        let cells = columns.map(|name| format!("{:>12}", partition[name].to_string()));
        let note = if partition["damaged"] == true { "  DAMAGED" } else { "" };
        writeln!(out, "{}{note}", cells.join(" "))?;
    }
    Ok(())
}

/// Filters are users' text, so they are printed quoted and escaped.
fn summary(stream: &Value) -> String {
    let filters = stream["filters"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let filters: Vec<_> = filters.map(|filter| format!("{filter:?}")).collect();
    let collects = if filters.is_empty() { "nothing".into() } else { filters.join(", ") };
    let (name, partitions) = (stream["name"].as_str().unwrap_or_default(), &stream["partitions"]);
    format!(
        "{name}: {partitions} partition{}, collects {collects}",
        if partitions == 1 { "" } else { "s" }
    )
}

fn name_and_value(text: &str) -> Result<(String, String), String> {
    text.split_once('=')
        .map(|(name, value)| (name.into(), value.into()))
        .ok_or_else(|| "expected NAME=VALUE".into())
}
