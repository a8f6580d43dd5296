//! `tercet queue`: creates, lists, describes, peeks at, purges and deletes queues.

use std::io::{self, Write};
use std::num::NonZeroU32;
use std::time::{Duration, UNIX_EPOCH};

use bytesize::ByteSize;
use serde_json::{Value, json};
use tercet::WhenFull;

use super::Failure;
use super::api::{Api, escaped};
use super::terminal::{quoted, write_escaped, write_json, write_json_line};

#[derive(clap::Subcommand)]
pub enum Queue {
    /// Create a queue
    Create(Create),
    /// List the queues, with what each holds
    List(Api),
    /// Show a queue's settings and counts
    Describe(Named),
    /// Print the oldest messages that wait as TOPIC PAYLOAD, or as a line of JSON each, and leave them
    Peek {
        #[command(flatten)]
        queue: Named,
        /// How many, up to 1000
        #[arg(long, short = 'n', value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..=1000))]
        count: u16,
    },
    /// Remove the messages that wait, and dead letters that have not moved. Those that consumers have stay
    Purge(Named),
    /// Delete a queue, with its messages
    Delete(Named),
}

#[derive(clap::Args)]
pub struct Named {
    name: String,
    #[command(flatten)]
    api: Api,
}

#[derive(clap::Args)]
pub struct Create {
    /// Its name: /queues/NAME in AMQP, and $queue/NAME in MQTT
    name: String,
    /// Also take the messages that match this topic filter; may be repeated
    #[arg(long = "filter", value_name = "FILTER")]
    filters: Vec<String>,
    /// The most that it holds [default: 10GiB]
    #[arg(long, value_name = "SIZE")]
    max_size: Option<ByteSize>,
    /// refuse, drop-oldest or drop-newest [default: refuse, but drop-oldest with a filter]
    #[arg(long, value_name = "WHAT")]
    when_full: Option<WhenFull>,
    /// Give up on a message that has waited this long, such as 1h
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    max_age: Option<Duration>,
    /// Deliver a message again if it is not acknowledged within this time
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    ack_timeout: Option<Duration>,
    /// Give up on a message after this many failed deliveries
    #[arg(long, value_name = "N")]
    delivery_limit: Option<NonZeroU32>,
    /// Move what is rejected or given up on to this queue, and do not drop it
    #[arg(long, value_name = "QUEUE")]
    dead_letter: Option<String>,
    #[command(flatten)]
    api: Api,
}

impl Named {
    fn path(&self, rest: &str) -> String {
        format!("/v1/queues/{}{rest}", escaped(&self.name))
    }

    fn report(&self, verb: &str, answer: &Value, out: &mut impl Write) -> io::Result<()> {
        if self.api.json {
            return write_json_line(answer, out);
        }
        write!(out, "{verb} ")?;
        write_escaped(self.name.as_bytes(), out)?;
        writeln!(out, ": {} message(s) removed", answer["removed"])
    }
}

impl Queue {
    pub fn run(self) -> Result<(), Failure> {
        let out = &mut io::stdout().lock();
        match self {
            Queue::Create(create) => create.run(out)?,
            Queue::List(api) => match api.get("/v1/queues")? {
                list if api.json => write_json_line(&list, out)?,
                list => write_list(list["queues"].as_array().map_or(&[], Vec::as_slice), out)?,
            },
            Queue::Describe(named) => match named.api.get(&named.path(""))? {
                queue if named.api.json => write_json_line(&queue, out)?,
                queue => describe(&queue, out)?,
            },
            Queue::Peek { queue, count } => {
                let page = queue.api.get(&queue.path(&format!("/messages?limit={count}")))?;
                for message in page["messages"].as_array().into_iter().flatten() {
                    match queue.api.json {
                        true => write_json(message, out)?,
                        false => write_message(message, out)?,
                    }
                    writeln!(out)?;
                }
            }
            Queue::Purge(named) => {
                named.report("purged", &named.api.post(&named.path("/purge"), &json!({}))?, out)?;
            }
            Queue::Delete(named) => {
                named.report("deleted", &named.api.delete(&named.path(""))?, out)?
            }
        }
        Ok(())
    }
}

impl Create {
    fn run(self, out: &mut impl Write) -> Result<(), Failure> {
        let millis = |time: Duration| u64::try_from(time.as_millis()).unwrap_or(u64::MAX);
        let body = json!({
            "name": self.name,
            "filters": self.filters,
            "max_bytes": self.max_size.map(|size| size.0),
            "when_full": self.when_full.map(|what| what.to_string()),
            "max_age_ms": self.max_age.map(millis),
            "ack_timeout_ms": self.ack_timeout.map(millis),
            "delivery_limit": self.delivery_limit,
            "dead_letter": self.dead_letter,
        });
        let queue = (self.api.post("/v1/queues", &body))
            .map_err(|error| format!("cannot create {:?}: {error}", self.name))?;
        match self.api.json {
            true => write_json(&queue, out)?,
            false => write!(out, "created {}{}", self.name, filters(&queue, ", which takes "))?,
        }
        Ok(writeln!(out)?)
    }
}

/// Nothing at all for a queue without any.
fn filters(queue: &Value, lead: &str) -> String {
    let filters: Vec<_> = queue["filters"].as_array().into_iter().flatten().map(quoted).collect();
    if filters.is_empty() { String::new() } else { format!("{lead}{}", filters.join(", ")) }
}

fn size(bytes: &Value) -> String {
    ByteSize(bytes.as_u64().unwrap_or(0)).to_string()
}

fn write_name(queue: &Value, out: &mut impl Write) -> io::Result<()> {
    write_escaped(queue["name"].as_str().unwrap_or_default().as_bytes(), out)?;
    match queue["kind"].as_str() {
        Some("queue") | None => writeln!(out),
        Some(kind) => writeln!(out, " ({kind})"),
    }
}

fn write_list(queues: &[Value], out: &mut impl Write) -> io::Result<()> {
    if !queues.is_empty() {
        writeln!(
            out,
            "{:>10} {:>10} {:>10} {:>10}  NAME",
            "WAITING", "UNACKED", "SIZE", "CONSUMERS"
        )?;
    }
    for queue in queues {
        let [waiting, lent, consumers] =
            ["waiting", "unacknowledged", "consumers"].map(|name| queue[name].to_string());
        write!(out, "{waiting:>10} {lent:>10} {:>10} {consumers:>10}  ", size(&queue["bytes"]))?;
        write_name(queue, out)?;
    }
    Ok(())
}

fn describe(queue: &Value, out: &mut impl Write) -> io::Result<()> {
    let time = |name: &str| queue[name].as_u64().map(Duration::from_millis);
    let span = |name| time(name).map(|time| humantime::format_duration(time).to_string());
    let count = |name: &str| queue[name].as_u64().map(|count| count.to_string());
    let text = |name: &str| queue[name].is_string().then(|| quoted(&queue[name]));
    let when_full = queue["when_full"].as_str().unwrap_or_default();
    let refusing = if queue["refusing"] == true { "; FULL" } else { "" };
    let totals = ["received", "accepted", "redelivered", "dead_lettered", "expired", "dropped"]
        .map(|name| format!("{} {}", queue["totals"][name], name.replace('_', "-")));
    let rows = [
        ("filters", Some(filters(queue, "")).filter(|filters| !filters.is_empty())),
        ("selector", text("selector")),
        (
            "size",
            Some(format!(
                "{} of {}, then {when_full}{refusing}",
                size(&queue["bytes"]),
                size(&queue["max_bytes"])
            )),
        ),
        ("max age", span("max_age_ms")),
        ("ack timeout", span("ack_timeout_ms")),
        ("delivery limit", count("delivery_limit")),
        ("dead letters to", text("dead_letter")),
        ("consumers", count("consumers")),
        ("waiting", count("waiting")),
        (
            "oldest since",
            time("oldest").map(|at| humantime::format_rfc3339_seconds(UNIX_EPOCH + at).to_string()),
        ),
        ("unacknowledged", count("unacknowledged")),
        ("dead letters held", count("dead_letters_held").filter(|count| count != "0")),
        ("since the start", Some(totals.join(", "))),
    ];
    write_name(queue, out)?;
    let mut present = rows.into_iter().filter_map(|(label, value)| Some((label, value?)));
    present.try_for_each(|(label, value)| writeln!(out, "  {label:<18} {value}"))
}

fn write_message(message: &Value, out: &mut impl Write) -> io::Result<()> {
    write!(out, "{} {}", quoted(&message["topic"]), quoted(&message["payload"]))?;
    if message["delivery_count"] != 0 {
        write!(out, " delivery-count={}", message["delivery_count"])?;
    }
    message["dead_letter"].as_str().map_or(Ok(()), |why| write!(out, " dead-letter={why}"))
}
