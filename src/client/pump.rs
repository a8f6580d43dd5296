//! Carries bytes between the machine and a link, and changes from the machine to the session file.
//!
//! Both interfaces run this, and differ only in how they dial and wait. Bytes queued in one step
//! are first written in the next, so the commit between the two comes before anything relies on it.

use std::sync::Arc;
use std::time::Instant;

use super::link::{Link, Socket};
use super::machine::{Machine, Want};
use super::session::Change;
use super::session_file::SessionFile;
use super::shared::Shared;
#[cfg(feature = "client-tls")]
use super::tls::Connector;
use super::{Error, Options};

const READ_LEN: usize = 64 << 10;

/// What the driver must do before the next step.
pub enum Step {
    Again,
    /// Connect, and call `dialled`.
    Dial,
    /// Call `commit`, which blocks.
    Commit(Vec<Change>),
    /// Sleep until woken, the socket is ready as asked, or the deadline.
    Wait {
        #[cfg_attr(not(feature = "client-tokio"), allow(dead_code, reason = "mio waits for both"))]
        read: bool,
        #[cfg_attr(not(feature = "client-tokio"), allow(dead_code, reason = "mio waits for both"))]
        write: bool,
        deadline: Option<Instant>,
    },
    Stop,
}

pub struct Pump<S> {
    pub options: Options,
    pub link: Option<Link<S>>,
    shared: Arc<Shared>,
    file: Option<SessionFile>,
    #[cfg(feature = "client-tls")]
    connector: Option<Connector>,
    buffer: Vec<u8>,
}

impl<S: Socket> Pump<S> {
    /// Blocks, to read the session file and the certificates.
    pub fn new(options: Options, shared: Arc<Shared>) -> Result<Self, Error> {
        #[cfg(feature = "client-tls")]
        let connector =
            options.tls.as_ref().map(|tls| Connector::new(tls, &options.address)).transpose()?;
        let path = options.session_file.as_deref();
        let file = path.map(|path| SessionFile::open(path, &options.client_id)).transpose()?;
        if let Some(file) = &file {
            shared.lock().machine.resume(file.session());
        }
        Ok(Self {
            options,
            link: None,
            shared,
            file,
            #[cfg(feature = "client-tls")]
            connector,
            buffer: vec![0; READ_LEN],
        })
    }

    pub fn dialled(&mut self, socket: std::io::Result<S>) {
        let link = socket.map(Link::new).map_err(Error::network);
        #[cfg(feature = "client-tls")]
        let link = link.and_then(|mut link| {
            link.encryption = self.connector.as_ref().map(Connector::begin).transpose()?;
            Ok(link)
        });
        let machine = &mut self.shared.lock().machine;
        match link {
            Ok(link) => {
                self.link = Some(link);
                machine.handle_open(Instant::now());
            }
            Err(error) => machine.handle_lost(Instant::now(), error),
        }
    }

    pub fn commit(&mut self, changes: Vec<Change>) {
        if let Some(Err(error)) = self.file.as_mut().map(|file| file.commit(changes)) {
            (self.link, self.file) = (None, None);
            self.shared.lock().machine.abort(error);
        }
    }

    pub fn step(&mut self) -> Step {
        let peer_read = self.link.as_mut().is_some_and(Link::flush);
        let now = Instant::now();
        let mut state = self.shared.lock();
        let machine = &mut state.machine;
        if peer_read {
            machine.handle_life(now);
        }
        let busy = match &mut self.link {
            Some(link) => exchange(machine, link, &mut self.buffer, now).unwrap_or_else(|error| {
                machine.handle_lost(now, error);
                true
            }),
            None => {
                machine.handle_timeout(now);
                false
            }
        };
        let (want, changes) = (machine.want(), machine.poll_changes());
        if !matches!(want, Want::Talk | Want::Drain) {
            self.link = None;
        }
        let events: Vec<_> = std::iter::from_fn(|| machine.poll_event()).collect();
        let step = match want {
            _ if !changes.is_empty() => Step::Commit(changes),
            Want::Stop => Step::Stop,
            Want::Dial => Step::Dial,
            _ if busy => Step::Again,
            _ => Step::Wait {
                read: machine.wants_bytes(),
                write: self.link.as_ref().is_some_and(Link::is_blocked),
                deadline: machine.deadline(),
            },
        };
        state.asleep = matches!(step, Step::Wait { .. });
        drop(state);
        self.shared.announce();
        if let Some(observer) = &self.options.observer {
            events.iter().for_each(|event| observer(event));
        }
        step
    }
}

/// Reads once and queues once. Gives whether there may be more to do at once.
fn exchange(
    machine: &mut Machine,
    link: &mut Link<impl Socket>,
    buffer: &mut [u8],
    now: Instant,
) -> Result<bool, Error> {
    let drained = machine.want() == Want::Drain && link.is_clear();
    if drained {
        machine.handle_drained();
        link.finish();
    }
    let read =
        machine.wants_bytes() && link.read(buffer, |bytes| machine.handle_bytes(now, bytes))?;
    machine.handle_timeout(now);
    let bytes = if link.is_clear() { machine.poll_transmit(now) } else { Vec::new() };
    if !bytes.is_empty() {
        link.queue(&bytes)?;
    }
    Ok(drained || read || !bytes.is_empty())
}

/// Also runs when the driver is cut short, so that no caller waits for ever.
impl<S> Drop for Pump<S> {
    fn drop(&mut self) {
        (self.link, self.file) = (None, None);
        let mut state = self.shared.lock();
        state.machine.end(Error::network(std::io::Error::other("the client's driver has stopped")));
        state.finished = true;
        drop(state);
        self.shared.announce();
    }
}
