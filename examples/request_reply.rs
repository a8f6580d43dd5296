//! One task answers requests, and another makes one.
//!
//! `cargo run --features client-tokio --example request_reply -- [HOST:PORT]`

use tercet::client::{AsyncClient, Error, Message, Options, Qos, Subscription};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let options = Options::new(std::env::args().nth(1).unwrap_or("127.0.0.1:1883".into()));

    let service = AsyncClient::connect(options.clone()).await?;
    service.subscribe(Subscription::new("shout", Qos::AtLeastOnce)).await?;
    tokio::spawn(serve(service));

    let caller = AsyncClient::connect(options).await?;
    caller.subscribe(Subscription::new("replies/caller", Qos::AtLeastOnce)).await?;
    let mut request = Message::new("shout", "hello", Qos::AtLeastOnce);
    request.response_topic = Some("replies/caller".into());
    caller.publish(request).await?;
    println!("{}", caller.recv().await?.payload.escape_ascii());
    caller.disconnect().await
}

async fn serve(service: AsyncClient) -> Result<(), Error> {
    loop {
        let request = service.recv().await?;
        if let Some(reply) = request.reply(request.payload.to_ascii_uppercase()) {
            service.publish(reply).await?;
        }
    }
}
