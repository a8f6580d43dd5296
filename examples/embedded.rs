//! A tokio service with a broker inside it. Devices publish readings over MQTT, and the service shows
//! the latest of each on its own HTTP port, and passes commands on to them.
//!
//! `cargo run --example embedded -- DATA_DIR [MQTT_ADDR [HTTP_ADDR]]`, and then:
//!
//! ```sh
//! tercet pub readings/hall 21.5
//! curl 127.0.0.1:3000/readings
//! curl 127.0.0.1:3000/commands/hall -d reboot
//! ```

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use tercet::client::{AsyncClient, Error, Qos, Subscription};
use tercet::{Broker, Message};
use tokio::net::TcpListener;
use tokio::task::spawn_blocking;

const STREAMS: &str = r#"
[[streams]]
name = "readings"
filters = ["readings/{key}"]
configs = { cleanup.policy = "compact" }
"#;

struct Service {
    client: AsyncClient,
    latest: Mutex<BTreeMap<String, String>>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let directory = arguments.next().ok_or("give a data directory")?;
    let mqtt = arguments.next().unwrap_or_else(|| "127.0.0.1:1883".into());
    let http = arguments.next().unwrap_or_else(|| "127.0.0.1:3000".into());

    let builder = Broker::builder().data_dir(directory).cores(1).set("mqtt", &mqtt).toml(STREAMS);
    let broker = spawn_blocking(|| builder.start()).await??;
    let service =
        Arc::new(Service { client: broker.async_client().await?, latest: Mutex::default() });
    let routes = Router::new()
        .route("/readings", get(readings))
        .route("/commands/{device}", post(command))
        .with_state(service.clone());
    let listener = TcpListener::bind(http).await?;
    println!("mqtt {}\nhttp {}", broker.listeners()[0].address, listener.local_addr()?);

    tokio::select! {
        ended = axum::serve(listener, routes) => ended?,
        ended = follow_readings(&service) => ended?,
        ended = tokio::signal::ctrl_c() => ended?,
    }
    Ok(spawn_blocking(|| broker.shutdown()).await??)
}

/// From the start of the stream, so that a restart forgets nothing.
async fn follow_readings(service: &Service) -> Result<(), Error> {
    let mut subscription = Subscription::new("$stream/readings", Qos::AtLeastOnce);
    subscription.headers.push(("mq.from".into(), "first".into()));
    service.client.subscribe(subscription).await?;
    loop {
        let record = service.client.recv().await?;
        let topic = record.header("mq.topic").unwrap_or_default().into();
        let reading = String::from_utf8_lossy(&record.payload).into();
        service.latest.lock().unwrap().insert(topic, reading);
    }
}

async fn readings(State(service): State<Arc<Service>>) -> Json<BTreeMap<String, String>> {
    Json(service.latest.lock().unwrap().clone())
}

/// Answers once the command is on disk for a device with a stored session.
async fn command(
    State(service): State<Arc<Service>>,
    Path(device): Path<String>,
    body: String,
) -> Result<(), (StatusCode, String)> {
    let message = Message::new(format!("commands/{device}"), body, Qos::AtLeastOnce);
    service.client.publish(message).await.map_err(|error| match error {
        Error::Invalid(reason) => (StatusCode::BAD_REQUEST, reason),
        error => (StatusCode::SERVICE_UNAVAILABLE, error.to_string()),
    })
}
