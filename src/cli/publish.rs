//! `tercet pub`: publishes an argument, a file or standard input.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;
use tercet::client::{Client, Message};

use super::Failure;
use super::mqtt::Mqtt;
use super::terminal::write_json_line;

/// More than MQTT can carry, so that an endless input is refused instead of filling memory.
const READ_LIMIT: u64 = 256 << 20;
/// How long a run of lines waits for a broker that has gone away.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Publish {
    /// The topic, such as sensors/hall/temperature
    topic: String,
    /// The message [default: standard input]
    #[arg(allow_negative_numbers = true)]
    payload: Option<OsString>,
    /// Read the message from this file
    #[arg(long, conflicts_with = "payload")]
    file: Option<PathBuf>,
    /// Publish each line of the input as a message of its own
    #[arg(long, conflicts_with = "payload")]
    lines: bool,
    /// Have the broker keep the message for later subscribers
    #[arg(long)]
    retain: bool,
    /// Add a header; may be repeated
    #[arg(long = "header", value_name = "NAME=VALUE", value_parser = header)]
    headers: Vec<(String, String)>,
    /// Print how many messages were published, as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    mqtt: Mqtt,
}

impl Publish {
    pub fn run(self) -> Result<(), Failure> {
        let input: Box<dyn BufRead> = match (&self.payload, &self.file) {
            (Some(payload), _) => Box::new(Cursor::new(payload.as_encoded_bytes())),
            (_, Some(path)) => {
                Box::new(BufReader::new(File::open(path).map_err(|e| self.unreadable(e))?))
            }
            _ => Box::new(io::stdin().lock()),
        };
        let mut options = self.mqtt.options();
        options.reconnect_for = if self.lines { PATIENCE } else { Duration::ZERO };
        let client = self.mqtt.connect(options)?;
        let published = if self.lines {
            self.publish_lines(input, &client)?
        } else {
            let mut payload = Vec::new();
            input.take(READ_LIMIT).read_to_end(&mut payload).map_err(|e| self.unreadable(e))?;
            client.publish(self.message(payload))?;
            1
        };
        client.disconnect()?;
        if self.json {
            let answer = json!({ "topic": self.topic, "published": published });
            write_json_line(&answer, &mut io::stdout().lock())?;
        }
        Ok(())
    }

    fn publish_lines(&self, mut input: impl BufRead, client: &Client) -> Result<u64, Failure> {
        let mut count = 0;
        loop {
            let mut line = Vec::new();
            let read = input.by_ref().take(READ_LIMIT).read_until(b'\n', &mut line);
            if read.map_err(|error| self.unreadable(error))? == 0 {
                return Ok(count);
            }
            if line.pop_if(|last| *last == b'\n').is_some() {
                line.pop_if(|last| *last == b'\r');
            }
            // Most refusals hold for every line, and an input such as `tail -f` never ends.
            count += 1;
            match count {
                1 => client.publish(self.message(line))?,
                _ => client.enqueue(self.message(line))?,
            }
        }
    }

    fn message(&self, payload: Vec<u8>) -> Message {
        let mut message = Message::new(&self.topic, payload, self.mqtt.qos);
        message.retain = self.retain;
        message.headers.clone_from(&self.headers);
        message
    }

    fn unreadable(&self, error: io::Error) -> String {
        match &self.file {
            Some(path) => format!("cannot read {}: {error}", path.display()),
            None => format!("cannot read standard input: {error}"),
        }
    }
}

pub fn header(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.into(), value.into()))
}
