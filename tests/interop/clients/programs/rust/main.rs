//! A Rust library as a device: see ../../device.py. The first argument is `rumqttc` or `tercet`.

mod rumqttc_v3;
mod rumqttc_v5;
mod tercet_client;

use std::{env, io, thread};

use serde::Deserialize;
use serde_json::{Value, json};

/// How many requests may wait for rumqttc's connection.
const CAPACITY: usize = 100;

#[derive(Deserialize)]
struct Connection {
    host: String,
    port: u16,
    version: u8,
    id: String,
    durable: bool,
    aliases: u16,
    will: Option<Message>,
    will_delay: u32,
}

#[derive(Deserialize)]
struct Message {
    topic: String,
    payload: String,
    qos: u8,
    retain: bool,
    content_type: Option<String>,
    response_topic: Option<String>,
    correlation_data: Option<String>,
    expiry: Option<u32>,
    user_properties: Vec<(String, String)>,
    alias: Option<u16>,
}

#[derive(Deserialize)]
#[serde(tag = "do", rename_all = "lowercase")]
enum Command {
    Publish(Message),
    Subscribe { filter: String, qos: u8, identifier: Option<usize> },
    Unsubscribe { filter: String },
}

fn commands() -> impl Iterator<Item = Command> {
    io::stdin().lines().map(|line| serde_json::from_str(&line.unwrap()).unwrap())
}

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap()
}

fn main() {
    let [_, library, to] = &env::args().collect::<Vec<_>>()[..] else { panic!("two arguments") };
    let to: Connection = serde_json::from_str(to).unwrap();
    match (&library[..], to.version) {
        ("tercet", _) => tercet_client::run(to),
        (_, 5) => rumqttc_v5::run(to),
        _ => rumqttc_v3::run(to),
    }
}
