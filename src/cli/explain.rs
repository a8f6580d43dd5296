//! `tercet explain`: where a message would go, and what its consumers would see.

use std::io::{self, Write};
use std::time::Duration;

use serde_json::{Value, json};

use super::Failure;
use super::api::Api;
use super::publish::header;
use super::terminal::{quoted, write_escaped, write_json_line};

const PROTOCOLS: [(&str, &str); 4] =
    [("mqtt5", "MQTT 5"), ("mqtt3", "MQTT 3.1.1"), ("kafka", "Kafka"), ("amqp", "AMQP 1.0")];
const KINDS: [(&str, &str); 5] = [
    ("queue", "queue"),
    ("subscription", "AMQP subscription"),
    ("shared", "shared subscription"),
    ("session", "stored session"),
    ("live", "live subscriber"),
];
/// The most characters of a value that are printed.
const LONGEST_VALUE: usize = 120;

#[derive(clap::Args)]
pub struct Explain {
    /// The topic, or $stream/NAME or $queue/NAME
    topic: String,
    /// The message
    #[arg(default_value = "", hide_default_value = true, allow_negative_numbers = true)]
    payload: String,
    /// The publisher's protocol
    #[arg(long, value_parser = ["mqtt", "kafka", "amqp"], default_value = "mqtt")]
    from: String,
    /// From Kafka: produce it to this stream [default: one that publishes on the topic]
    #[arg(long, value_name = "NAME")]
    stream: Option<String>,
    /// Add a header; may be repeated
    #[arg(long = "header", value_name = "NAME=VALUE", value_parser = header)]
    headers: Vec<(String, String)>,
    /// The publisher's own id for it
    #[arg(long)]
    id: Option<String>,
    /// The key, which picks a stream's partition
    #[arg(long)]
    key: Option<String>,
    /// The publisher's timestamp, in ms since the epoch
    #[arg(long, value_name = "MS")]
    timestamp: Option<i64>,
    /// Such as application/json
    #[arg(long, value_name = "TYPE")]
    content_type: Option<String>,
    /// Mark the payload as UTF-8
    #[arg(long)]
    utf8: bool,
    /// What ties a reply to its request
    #[arg(long, value_name = "ID")]
    correlation: Option<String>,
    /// Where replies go, as the publisher's protocol writes it
    #[arg(long, value_name = "ADDRESS")]
    reply_to: Option<String>,
    /// How long it is worth delivering, such as 10m
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    expiry: Option<Duration>,
    /// 0 is acks=0 in Kafka, and settled in AMQP
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(0..=2))]
    qos: u8,
    /// Ask for it to be retained
    #[arg(long)]
    retain: bool,
    #[command(flatten)]
    api: Api,
}

impl Explain {
    pub fn run(self) -> Result<(), Failure> {
        let seconds =
            |time: Duration| time.as_millis().div_ceil(1000).try_into().unwrap_or(u32::MAX);
        let sample = json!({
            "topic": self.topic,
            "payload": self.payload,
            "from": self.from,
            "stream": self.stream,
            "headers": self.headers,
            "id": self.id,
            "key": self.key,
            "timestamp": self.timestamp,
            "content_type": self.content_type,
            "utf8": self.utf8,
            "correlation": self.correlation,
            "reply_to": self.reply_to,
            "expiry": self.expiry.map(seconds),
            "qos": self.qos,
            "retain": self.retain,
        });
        let answer = self.api.post("/v1/explain", &sample)?;
        let out = &mut io::stdout().lock();
        if self.api.json {
            return Ok(write_json_line(&answer, out)?);
        }
        print_route(&answer, out)?;
        print_views(&answer, out)?;
        Ok(print_fates(&answer, out)?)
    }
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn escaped(value: &Value) -> String {
    let mut bytes = Vec::new();
    write_escaped(text(value).as_bytes(), &mut bytes).expect("a vector takes any length");
    String::from_utf8_lossy(&bytes).into()
}

fn show(value: &Value) -> String {
    let whole = match value {
        Value::Bool(_) | Value::Number(_) => value.to_string(),
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(show)).join(", ")),
        _ => quoted(value),
    };
    match whole.char_indices().nth(LONGEST_VALUE) {
        Some((end, _)) => format!("{}...", &whole[..end]),
        None => whole,
    }
}

fn print_route(answer: &Value, out: &mut impl Write) -> io::Result<()> {
    let count = |kind: &str| answer["counts"][kind].as_u64().unwrap_or_default() as usize;
    let (topic, from, qos) = (show(&answer["topic"]), text(&answer["from"]), &answer["qos"]);
    write!(out, "A message on {topic}, from {from} at QoS {qos}, ")?;
    let is_wanted = answer["retained"] == true
        || KINDS.iter().map(|(kind, _)| count(kind)).sum::<usize>() + count("stream") > 0;
    match (answer["refusal"].is_null(), is_wanted) {
        (true, true) => writeln!(out, "goes to:")?,
        (true, false) => writeln!(out, "goes nowhere: nothing matches it.")?,
        (false, _) => writeln!(out, "is refused: {}.", escaped(&answer["refusal"]))?,
    }
    if is_wanted && !answer["refusal"].is_null() {
        writeln!(out, "None of these gets it:")?;
    }
    let mut print = |label: &str, lines: Vec<String>, count: usize| {
        lines.iter().try_for_each(|line| writeln!(out, "  {label} {line}"))?;
        match count - lines.len() {
            0 => Ok(()),
            more => writeln!(out, "  and {more} more {label}s"),
        }
    };
    print("stream", each(&answer["streams"]).map(stream).collect(), count("stream"))?;
    for (kind, label) in KINDS {
        let all = each(&answer["destinations"]).filter(|it| it["kind"] == kind);
        print(label, all.map(destination).collect(), count(kind))?;
    }
    if answer["retained"] == true {
        writeln!(out, "  the topic's retained message, which an empty payload clears")?;
    }
    Ok(())
}

fn stream(stream: &Value) -> String {
    let way = match &stream["filter"] {
        Value::Null => "directly".into(),
        filter => format!("through {}", show(filter)),
    };
    let partition = match &stream["partition"] {
        Value::Null => "the producer's choice of partition".into(),
        index => format!("partition {index}"),
    };
    format!("{}, {way}: {partition}, key {}", show(&stream["name"]), show(&stream["key"]))
}

fn destination(it: &Value) -> String {
    let filters = Vec::from_iter(each(&it["filters"]).map(show)).join(" and ");
    let way = if filters.is_empty() { "directly".into() } else { format!("through {filters}") };
    let fate = match text(&it["fate"]) {
        "missed" => "missed, since nobody is connected and it is".into(),
        "not-selected" => "not selected,".into(),
        fate => fate.strip_prefix("full-").map_or(fate.into(), |what| format!("full, so {what},")),
    };
    let protocol = it["protocol"].as_str().map(|name| format!(" ({name}, core {})", it["core"]));
    format!(
        "{}{}, {way}: {fate} at QoS {}",
        show(&it["name"]),
        protocol.unwrap_or_default(),
        it["qos"]
    )
}

fn item(item: &Value) -> String {
    let name = item["name"].as_str().map(|_| format!(" {}", show(&item["name"])));
    let kind = item["type"].as_str().map(|kind| format!(" ({kind})"));
    let (name, kind) = (name.unwrap_or_default(), kind.unwrap_or_default());
    format!("{}{name} = {}{kind}", text(&item["place"]), show(&item["value"]))
}

fn print_views(answer: &Value, out: &mut impl Write) -> io::Result<()> {
    for (protocol, label) in PROTOCOLS {
        match (protocol, &answer["streams"][0]["name"]) {
            ("kafka", Value::Null) => {
                writeln!(out, "\n{label}, if a stream collected it, would see:")?
            }
            ("kafka", name) => writeln!(out, "\n{label} sees, in {}:", show(name))?,
            _ => writeln!(out, "\n{label} sees:")?,
        }
        each(&answer["views"][protocol]).try_for_each(|it| writeln!(out, "  {}", item(it)))?;
    }
    Ok(())
}

fn print_fates(answer: &Value, out: &mut impl Write) -> io::Result<()> {
    for fate in each(&answer["fields"]) {
        writeln!(out, "\nWhat becomes of {}:", escaped(&fate["field"]))?;
        for (protocol, label) in PROTOCOLS {
            let places = Vec::from_iter(each(&fate[protocol]).map(item)).join(", ");
            writeln!(
                out,
                "  {label:10}  {}",
                if places.is_empty() { "left out" } else { &places }
            )?;
        }
    }
    Ok(())
}
