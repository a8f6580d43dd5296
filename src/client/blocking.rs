//! The interface for threads, and the thread that drives it.

use std::net::{self, Shutdown, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, io, thread};

use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token, Waker};

use super::link::Socket;
use super::machine::{Reply, Request};
use super::pump::{Pump, Step};
use super::shared::Shared;
use super::{Error, Message, Options, Qos, Subscription};

const WAKER: Token = Token(0);
const SOCKET: Token = Token(1);

/// A connection to a broker, kept up by a thread of its own.
///
/// Threads can share it by reference. While it is reconnecting, calls wait, for as long as
/// [`Options::reconnect_for`] allows. Dropping it says goodbye and waits for its thread, but gives
/// up on what is still queued; [`disconnect`](Self::disconnect) does not.
pub struct Client {
    shared: Arc<Shared>,
}

impl Client {
    /// Returns once the broker has accepted the connection. A failure here is not retried.
    pub fn connect(options: Options) -> Result<Self, Error> {
        let poll = Poll::new().map_err(Error::network)?;
        let waker = Waker::new(poll.registry(), WAKER).map_err(Error::network)?;
        let shared = Arc::new(Shared::new(&options, move || _ = waker.wake())?);
        let pump = Pump::new(options, shared.clone())?;
        let thread = thread::Builder::new().name("tercet-client".into());
        thread.spawn(move || drive(pump, poll)).map_err(Error::network)?;
        shared.wait(|state| state.poll_connected())?;
        Ok(Self { shared })
    }

    /// Publishes, and waits until the broker has acknowledged. At QoS 0 there is no
    /// acknowledgement, and it waits only until the message is next to be written.
    pub fn publish(&self, message: Message) -> Result<(), Error> {
        self.ask(Request::publish(message, self.shared.version)?).map(drop)
    }

    /// Queues a message, so that many can be in flight at once, and waits only for room.
    /// [`flush`](Self::flush) tells how they fared.
    pub fn enqueue(&self, message: Message) -> Result<(), Error> {
        self.submit(Request::publish(message, self.shared.version)?, None)
    }

    /// Waits until nothing is queued or in flight. Gives the first failure, since the last flush,
    /// of a message that was enqueued or resumed from the session file.
    pub fn flush(&self) -> Result<(), Error> {
        self.shared.wait(|state| state.machine.poll_flushed())
    }

    /// Subscribes, and gives the QoS that the broker granted.
    pub fn subscribe(&self, subscription: Subscription) -> Result<Qos, Error> {
        self.ask(Request::subscribe(subscription, self.shared.version)?)
    }

    /// Ends the subscription with this filter, if there is one.
    pub fn unsubscribe(&self, filter: &str) -> Result<(), Error> {
        self.ask(Request::unsubscribe(filter)?).map(drop)
    }

    /// Waits for the next message of any subscription.
    pub fn recv(&self) -> Result<Message, Error> {
        self.shared.wait(|state| state.machine.poll_message())
    }

    /// Like [`recv`](Self::recv), but gives `None` if nothing comes in time.
    pub fn recv_timeout(&self, timeout: Duration) -> Result<Option<Message>, Error> {
        self.shared.wait_for(timeout, |state| state.machine.poll_message()).transpose()
    }

    /// Acknowledges every message received so far, by any thread.
    /// See [`Options::manual_acknowledgement`].
    pub fn acknowledge(&self) -> Result<(), Error> {
        self.shared.acknowledge()
    }

    /// How many QoS 0 messages were dropped: those that came while [`Options::buffer_bytes`] of
    /// others waited for `recv`, and stood in the way of the answer to a request.
    pub fn dropped(&self) -> u64 {
        self.shared.lock().machine.dropped()
    }

    /// Flushes, says goodbye, and frees the session file. Other threads' calls then give
    /// [`Error::Closed`].
    pub fn disconnect(&self) -> Result<(), Error> {
        let flushed = self.flush();
        flushed.and(self.close())
    }

    fn close(&self) -> Result<(), Error> {
        self.shared.close();
        self.shared.wait(|state| state.poll_finished())
    }

    fn submit(&self, request: Request, reply: Option<&Reply>) -> Result<(), Error> {
        let mut request = Some(request);
        self.shared.wait(|state| state.machine.poll_submit(&mut request, reply))
    }

    fn ask(&self, request: Request) -> Result<Qos, Error> {
        let reply = Reply::default();
        self.submit(request, Some(&reply))?;
        self.shared.wait(|state| state.machine.poll_reply(&reply))
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        _ = self.close();
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}

impl Socket for TcpStream {
    fn finish_writing(&mut self) {
        _ = self.shutdown(Shutdown::Write);
    }
}

fn drive(mut pump: Pump<TcpStream>, mut poll: Poll) {
    let mut events = Events::with_capacity(2);
    loop {
        match pump.step() {
            Step::Again => {}
            Step::Dial => pump.dialled(dial(&pump.options, &poll)),
            Step::Commit(changes) => pump.commit(changes),
            // Readiness comes in edges, so a direction that is not wanted wakes nobody for long.
            Step::Wait { deadline, .. } => {
                let timeout = deadline.map(|at| at.saturating_duration_since(Instant::now()));
                let polled = poll.poll(&mut events, timeout);
                if polled.is_err_and(|error| error.kind() != io::ErrorKind::Interrupted) {
                    return;
                }
            }
            Step::Stop => return,
        }
    }
}

fn dial(options: &Options, poll: &Poll) -> io::Result<TcpStream> {
    let mut stream = TcpStream::from_std(open(options)?);
    poll.registry().register(&mut stream, SOCKET, Interest::READABLE | Interest::WRITABLE)?;
    Ok(stream)
}

fn open(options: &Options) -> io::Result<net::TcpStream> {
    #[cfg(feature = "broker")]
    if let Some(broker) = &options.broker {
        return super::in_process::dial(broker);
    }
    let mut outcome = Err(io::Error::new(io::ErrorKind::NotFound, "the host has no address"));
    for address in options.address.to_socket_addrs()? {
        outcome = net::TcpStream::connect_timeout(&address, options.connect_timeout);
        if outcome.is_ok() {
            break;
        }
    }
    let stream = outcome?;
    stream.set_nodelay(true)?;
    stream.set_nonblocking(true)?;
    Ok(stream)
}
