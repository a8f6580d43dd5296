//! Prints what an AMQP 1.0 client receives from an address. It uses fe2o3-amqp, and nothing of ours.
//!
//! `cargo run --example amqp_receive -- '/topics/sensors/#' [amqp://HOST:PORT]`

use fe2o3_amqp::types::messaging::Data;
use fe2o3_amqp::{Connection, Receiver, Session};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let address = arguments.next().ok_or("give an address, such as '/topics/sensors/#'")?;
    let url = arguments.next().unwrap_or_else(|| "amqp://127.0.0.1:5672".into());

    let mut connection = Connection::open("example", url.as_str()).await?;
    let mut session = Session::begin(&mut connection).await?;
    let mut receiver = Receiver::attach(&mut session, "example", address.as_str()).await?;
    eprintln!("attached to {address}");
    loop {
        let delivery = receiver.recv::<Data>().await?;
        receiver.accept(&delivery).await?;
        let message = delivery.into_message();
        let topic =
            message.properties.and_then(|properties| properties.subject).unwrap_or_default();
        println!("{topic:?} {:?}", String::from_utf8_lossy(&message.body.0));
    }
}
