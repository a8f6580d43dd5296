//! The interface for tokio, and the task that drives it.

use std::fmt;
use std::future::{Future, poll_fn};
use std::io::{self, Read, Write};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use tokio::io::AsyncWrite;
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::task::{spawn_blocking, yield_now};
use tokio::time::{sleep_until, timeout};

use super::link::Socket;
use super::machine::{Reply, Request};
use super::pump::{Pump, Step};
use super::shared::Shared;
use super::{Error, Message, Options, Qos, Subscription};

/// [`Client`](super::Client) for tokio: a connection that a task of its own keeps up.
///
/// Tasks can share it through an `Arc`. Any call may be cancelled: `recv` then loses no message,
/// and a request that was already queued still goes out. Dropping it says goodbye in the
/// background, and gives up on what is still queued; [`disconnect`](Self::disconnect) does not.
pub struct AsyncClient {
    shared: Arc<Shared>,
}

impl AsyncClient {
    /// Returns once the broker has accepted the connection. A failure here is not retried.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime, which must have I/O and time enabled.
    pub async fn connect(options: Options) -> Result<Self, Error> {
        let woken = Arc::new(Notify::new());
        let waker = woken.clone();
        let client = Self { shared: Arc::new(Shared::new(&options, move || waker.notify_one())?) };
        let shared = client.shared.clone();
        let opened = spawn_blocking(move || Pump::new(options, shared)).await;
        tokio::spawn(drive(opened.map_err(|error| Error::network(error.into()))??, woken));
        client.shared.until(|state| state.poll_connected()).await?;
        Ok(client)
    }

    /// Publishes, and waits until the broker has acknowledged. At QoS 0 there is no
    /// acknowledgement, and it waits only until the message is next to be written.
    pub async fn publish(&self, message: Message) -> Result<(), Error> {
        self.ask(Request::publish(message, self.shared.version)?).await.map(drop)
    }

    /// Queues a message, so that many can be in flight at once, and waits only for room.
    /// [`flush`](Self::flush) tells how they fared.
    pub async fn enqueue(&self, message: Message) -> Result<(), Error> {
        self.submit(Request::publish(message, self.shared.version)?, None).await
    }

    /// Waits until nothing is queued or in flight. Gives the first failure, since the last flush,
    /// of a message that was enqueued or resumed from the session file.
    pub async fn flush(&self) -> Result<(), Error> {
        self.shared.until(|state| state.machine.poll_flushed()).await
    }

    /// Subscribes, and gives the QoS that the broker granted.
    pub async fn subscribe(&self, subscription: Subscription) -> Result<Qos, Error> {
        self.ask(Request::subscribe(subscription, self.shared.version)?).await
    }

    /// Ends the subscription with this filter, if there is one.
    pub async fn unsubscribe(&self, filter: &str) -> Result<(), Error> {
        self.ask(Request::unsubscribe(filter)?).await.map(drop)
    }

    /// Waits for the next message of any subscription.
    pub async fn recv(&self) -> Result<Message, Error> {
        self.shared.until(|state| state.machine.poll_message()).await
    }

    /// Acknowledges every message received so far, by any task.
    /// See [`Options::manual_acknowledgement`].
    pub fn acknowledge(&self) -> Result<(), Error> {
        self.shared.acknowledge()
    }

    /// How many QoS 0 messages were dropped: those that came while [`Options::buffer_bytes`] of
    /// others waited for `recv`, and stood in the way of the answer to a request.
    pub fn dropped(&self) -> u64 {
        self.shared.lock().machine.dropped()
    }

    /// Flushes, says goodbye, and frees the session file. Other tasks' calls then give
    /// [`Error::Closed`].
    pub async fn disconnect(&self) -> Result<(), Error> {
        let flushed = self.flush().await;
        self.shared.close();
        flushed.and(self.shared.until(|state| state.poll_finished()).await)
    }

    async fn submit(&self, request: Request, reply: Option<&Reply>) -> Result<(), Error> {
        let mut request = Some(request);
        self.shared.until(|state| state.machine.poll_submit(&mut request, reply)).await
    }

    async fn ask(&self, request: Request) -> Result<Qos, Error> {
        let reply = Reply::default();
        self.submit(request, Some(&reply)).await?;
        self.shared.until(|state| state.machine.poll_reply(&reply)).await
    }
}

impl Drop for AsyncClient {
    fn drop(&mut self) {
        self.shared.close();
    }
}

impl fmt::Debug for AsyncClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AsyncClient").finish_non_exhaustive()
    }
}

struct Stream(TcpStream);

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.try_read(buffer)
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.try_write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Socket for Stream {
    fn finish_writing(&mut self) {
        // Shutting a TCP stream down never has to wait.
        _ = Pin::new(&mut self.0).poll_shutdown(&mut Context::from_waker(Waker::noop()));
    }
}

async fn drive(mut pump: Pump<Stream>, woken: Arc<Notify>) {
    loop {
        match pump.step() {
            Step::Again => yield_now().await,
            Step::Dial => {
                let socket = dial(&pump.options).await;
                pump.dialled(socket);
            }
            Step::Commit(changes) => {
                let committed = spawn_blocking(move || {
                    pump.commit(changes);
                    pump
                });
                let Ok(returned) = committed.await else { return };
                pump = returned;
            }
            Step::Wait { read, write, deadline } => {
                let socket = pump.link.as_ref().map(|link| &link.socket.0);
                let mut woken = pin!(woken.notified());
                let mut timer = pin!(deadline.map(|deadline| sleep_until(deadline.into())));
                poll_fn(|cx| {
                    let ready = woken.as_mut().poll(cx).is_ready()
                        || timer.as_mut().as_pin_mut().is_some_and(|due| due.poll(cx).is_ready())
                        || socket.is_some_and(|socket| {
                            (read && socket.poll_read_ready(cx).is_ready())
                                || (write && socket.poll_write_ready(cx).is_ready())
                        });
                    if ready { Poll::Ready(()) } else { Poll::Pending }
                })
                .await;
            }
            Step::Stop => return,
        }
    }
}

async fn dial(options: &Options) -> io::Result<Stream> {
    #[cfg(feature = "broker")]
    if let Some(broker) = &options.broker {
        return TcpStream::from_std(super::in_process::dial(broker)?).map(Stream);
    }
    let stream = timeout(options.connect_timeout, TcpStream::connect(&options.address)).await??;
    stream.set_nodelay(true)?;
    Ok(Stream(stream))
}
