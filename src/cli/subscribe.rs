//! `tercet sub`: prints messages. Each is acknowledged only once it has been written out.

use std::io::{self, BufWriter, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use tercet::client::{Message, Subscription};

use super::Failure;
use super::mqtt::{Mqtt, note};
use super::terminal::{write_escaped, write_json};

#[derive(clap::Args)]
pub struct Subscribe {
    /// Topics, in which + stands for one level and a final # for any number
    #[arg(value_name = "FILTER", required = true)]
    filters: Vec<String>,
    /// Exit after this many messages
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Print one JSON object a line, with the headers
    #[arg(long)]
    json: bool,
    /// Print each payload exactly as it is, with nothing between them
    #[arg(long, conflicts_with = "json")]
    raw: bool,
    /// Ask Tercet for each message's id, timestamp and publisher, as headers that --json shows
    #[arg(long)]
    meta: bool,
    #[command(flatten)]
    mqtt: Mqtt,
}

impl Subscribe {
    pub fn run(self) -> Result<(), Failure> {
        let mut options = self.mqtt.options();
        options.manual_acknowledgement = true;
        let client = self.mqtt.connect(options)?;
        for filter in &self.filters {
            let mut subscription = Subscription::new(filter, self.mqtt.qos);
            if self.meta {
                subscription.headers.push(("mq.meta".into(), "true".into()));
            }
            let granted = client.subscribe(subscription);
            let granted =
                granted.map_err(|error| format!("cannot subscribe to {filter:?}: {error}"))?;
            if granted < self.mqtt.qos {
                note(&format!("the broker grants only QoS {} for {filter:?}", granted as u8));
            }
        }
        note(&format!("subscribed to {}", self.filters.join(" ")));
        let mut out = BufWriter::new(io::stdout().lock());
        for _ in 0..self.count.unwrap_or(u64::MAX) {
            self.print(&client.recv()?, &mut out)?;
            out.flush()?;
            // If the client has ended, the next call says so, after any messages that it still has.
            _ = client.acknowledge();
        }
        Ok(client.disconnect()?)
    }

    fn print(&self, message: &Message, out: &mut impl Write) -> io::Result<()> {
        if self.raw {
            return out.write_all(&message.payload);
        }
        if self.json {
            write_json(&to_json(message), out)?;
        } else {
            write_escaped(message.topic.as_bytes(), out)?;
            out.write_all(b" ")?;
            write_escaped(&message.payload, out)?;
        }
        out.write_all(b"\n")
    }
}

fn to_json(message: &Message) -> Value {
    let mut object = json!({
        "topic": message.topic,
        "qos": message.qos as u8,
        "retain": message.retain,
        "headers": message.headers,
    });
    let fields = [
        ("payload", Some(&message.payload[..])),
        ("content_type", message.content_type.as_deref().map(str::as_bytes)),
        ("response_topic", message.response_topic.as_deref().map(str::as_bytes)),
        ("correlation_data", message.correlation_data.as_deref()),
    ];
    for (name, bytes) in fields {
        let Some(bytes) = bytes else { continue };
        match str::from_utf8(bytes) {
            Ok(text) => object[name] = text.into(),
            Err(_) => object[format!("{name}_base64")] = STANDARD.encode(bytes).into(),
        }
    }
    if let Some(expiry) = message.expiry {
        object["expiry_seconds"] = expiry.as_secs().into();
    }
    object
}
