//! The event loop that carries one load: connect, publish, and wait for what the broker owes.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use mio::{Events, Poll, Token};

use crate::Result;
use crate::ledger::{Ledger, Subscriber};
use crate::load::Load;
use crate::protocol::{Client, Dial, Dialer, Port, Role};
use crate::report::Report;
use crate::schedule::Schedule;
use crate::socket::{self, Socket};
use crate::timer::Timer;

const TIMER: Token = Token(usize::MAX);
/// Every client is called this often at least, so that it can keep its connection alive.
const TICK: Duration = Duration::from_millis(250);
/// How long a duplicate of the last message is waited for.
const LINGER: Duration = Duration::from_millis(50);

struct Connection {
    socket: Socket,
    client: Box<dyn Client>,
    role: Role,
    /// How far it may be ahead of its subscribers, if it is a sender.
    window: Option<u64>,
}

/// The connections that have something to do.
#[derive(Default)]
pub struct Agenda {
    listed: Vec<bool>,
    order: Vec<usize>,
}

impl Agenda {
    pub fn add(&mut self, connection: usize) {
        if self.listed.get_mut(connection).is_some_and(|listed| !std::mem::replace(listed, true)) {
            self.order.push(connection);
        }
    }
}

struct Run {
    poll: Poll,
    events: Events,
    timer: Timer,
    /// Senders come first, so that a sender's number is its connection's.
    connections: Vec<Connection>,
    agenda: Agenda,
    ledger: Ledger,
    /// `None` until every client is ready.
    schedule: Option<Schedule>,
    start: Instant,
    ticked: Instant,
}

pub fn run(load: Load) -> Result<Report> {
    let poll = Poll::new()?;
    let mut run = Run {
        timer: Timer::new(poll.registry(), TIMER)?,
        poll,
        events: Events::with_capacity(1024),
        connections: Vec::new(),
        agenda: Agenda::default(),
        ledger: Ledger::new(load.size, load.subscribers / load.topics(), load.is_acknowledged()),
        schedule: None,
        start: Instant::now(),
        ticked: Instant::now(),
    };
    let senders = run.connect(&load)?;
    let elapsed = run.publish(&load, senders)?;
    run.linger()?;
    Ok(Report::new(load, &run.ledger, elapsed))
}

impl Run {
    /// Returns the number of senders, once every client is ready.
    fn connect(&mut self, load: &Load) -> Result<usize> {
        let (dialer, topics) = (Dialer::prepare(load)?, load.topics());
        for publisher in 0..load.publishers {
            let topic = publisher % topics;
            let dials = dialer.publisher(topic, publisher);
            let sharers = (load.publishers / topics * dials.len()) as u64;
            for dial in dials {
                let sender = self.ledger.add_sender(topic, dial.lanes);
                let sender = sender.ok_or("there are too many publishers times partitions")?;
                let window = load.window().map(|window| (window / sharers).max(1));
                self.add(dial, Role::Sender(sender), window, load)?;
            }
        }
        let senders = self.connections.len();
        for subscriber in 0..load.subscribers {
            let (topic, rank) = (subscriber % topics, subscriber / topics);
            for dial in dialer.subscriber(topic, subscriber) {
                self.add(dial, Role::Subscriber(Subscriber { topic, rank }), None, load)?;
            }
        }
        let give_up = Instant::now() + load.patience;
        while !self.connections.iter().all(|connection| connection.client.is_ready()) {
            if Instant::now() > give_up {
                return Err("the broker did not accept every client in time".into());
            }
            self.wait(None)?;
            self.serve_agenda()?;
        }
        Ok(senders)
    }

    fn add(&mut self, dial: Dial, role: Role, window: Option<u64>, load: &Load) -> Result<()> {
        let at = self.connections.len();
        let stream = socket::connect(dial.address, load.patience)?;
        let socket = Socket::new(stream, self.poll.registry(), Token(at))?;
        self.connections.push(Connection { socket, client: dial.client, role, window });
        self.agenda.listed.push(false);
        // It greets at once, since a broker closes a connection that stays silent.
        self.serve(at)
    }

    /// Returns how long it was until the last thing happened.
    fn publish(&mut self, load: &Load, senders: usize) -> Result<Duration> {
        self.schedule = Some(Schedule::new(load, senders));
        self.start = Instant::now();
        let (mut released, mut totals) = (0, self.ledger.totals);
        let (mut last_progress, mut owed_since) = (Duration::ZERO, Duration::ZERO);
        while let Some(schedule) = &self.schedule {
            let elapsed = self.start.elapsed();
            let now = elapsed.as_nanos() as u64;
            let earlier = std::mem::replace(&mut released, schedule.released(now));
            for number in (earlier..released).take(senders) {
                self.agenda.add((number % senders as u64) as usize);
            }
            let next_change = schedule.next_change(now);
            if totals != self.ledger.totals {
                (totals, last_progress, owed_since) = (self.ledger.totals, elapsed, elapsed);
            }
            let is_settled = self.ledger.is_settled();
            if is_settled && schedule.is_over(now, totals.sent) && self.is_flushed() {
                break;
            } else if is_settled && totals.sent == released && next_change.is_some() {
                owed_since = elapsed;
            } else if elapsed - owed_since > load.patience {
                if is_settled {
                    return Err("the broker stopped taking messages".into());
                }
                break;
            }
            self.wait(next_change.map(|time| self.start + Duration::from_nanos(time)))?;
            self.serve_agenda()?;
        }
        Ok(last_progress)
    }

    fn is_flushed(&self) -> bool {
        self.connections.iter().all(|connection| connection.socket.output.is_empty())
    }

    fn linger(&mut self) -> Result<()> {
        self.schedule = None;
        let until = Instant::now() + LINGER;
        while Instant::now() < until {
            self.wait(Some(until))?;
            self.serve_agenda()?;
        }
        Ok(())
    }

    /// Sleeps until there is something to do, or until `limit`.
    fn wait(&mut self, limit: Option<Instant>) -> Result<()> {
        let now = Instant::now();
        if now - self.ticked >= TICK {
            self.ticked = now;
            (0..self.connections.len()).for_each(|connection| self.agenda.add(connection));
        }
        let timeout = match limit.map(|limit| limit.saturating_duration_since(now)) {
            _ if !self.agenda.order.is_empty() => Duration::ZERO,
            Some(wait) if wait < TICK => self.timer.wake_after(wait).map(|()| TICK)?,
            _ => TICK,
        };
        match self.poll.poll(&mut self.events, Some(timeout)) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(()),
            polled => polled?,
        }
        for event in self.events.iter().filter(|event| event.token() != TIMER) {
            self.connections[event.token().0].socket.notice(event);
            self.agenda.add(event.token().0);
        }
        Ok(())
    }

    /// Serves each listed connection once. Those that are listed meanwhile wait for the next turn.
    fn serve_agenda(&mut self) -> Result<()> {
        let listed = self.agenda.order.len();
        for position in 0..listed {
            let at = self.agenda.order[position];
            self.agenda.listed[at] = false;
            self.serve(at)?;
        }
        self.agenda.order.drain(..listed);
        Ok(())
    }

    fn serve(&mut self, at: usize) -> Result<()> {
        let Connection { socket, client, role, window } = &mut self.connections[at];
        if socket.is_readable() {
            socket.read()?;
        }
        socket.flush()?;
        let now = self.start.elapsed().as_nanos() as u64;
        let allowance = match (*role, &self.schedule) {
            (Role::Sender(sender), Some(schedule)) if socket.output.is_empty() => {
                let share = schedule.share(schedule.released(now), sender);
                let room = window.map(|window| window.saturating_sub(self.ledger.lead(sender)));
                share.saturating_sub(self.ledger.sent_by(sender)).min(room.unwrap_or(u64::MAX))
            }
            _ => 0,
        };
        let mut port = Port {
            out: &mut socket.output,
            now,
            allowance,
            role: *role,
            ledger: &mut self.ledger,
            schedule: self.schedule.as_ref(),
            agenda: &mut self.agenda,
        };
        let (input, mut used) = (socket.input.bytes(), 0);
        while let Some(len) = client.read(&input[used..], &mut port)? {
            used += len;
        }
        client.write(&mut port)?;
        let may_send_more = (1..allowance).contains(&port.allowance);
        socket.input.consume(used);
        socket.flush()?;
        if socket.is_readable() || (may_send_more && socket.output.is_empty()) {
            self.agenda.add(at);
        }
        Ok(())
    }
}
