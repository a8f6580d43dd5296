//! Publishes ten readings exactly once, and first finishes any that an earlier run left in flight.
//!
//! `cargo run --example sensor -- [HOST:PORT]`

use std::time::Duration;

use tercet::client::{Client, Error, Message, Options, Qos};

fn main() -> Result<(), Error> {
    let mut options = Options::new(std::env::args().nth(1).unwrap_or("127.0.0.1:1883".into()));
    options.client_id = "hall-sensor".into();
    options.session_expiry = Duration::from_secs(3600);
    options.session_file = Some("hall-sensor.session".into());

    let client = Client::connect(options)?;
    for tenths in 0..10 {
        let mut reading = Message::new("sensors/hall", format!("21.{tenths}"), Qos::ExactlyOnce);
        reading.headers.push(("unit".into(), "celsius".into()));
        client.enqueue(reading)?;
    }
    client.disconnect()
}
