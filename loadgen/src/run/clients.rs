//! One thread's connections, and what each does with its turn.

use std::collections::VecDeque;

use mio::event::Event;
use mio::{Registry, Token};

use super::Stage;
use super::pace::Pace;
use super::seating::Seat;
use crate::Result;
use crate::agenda::Agenda;
use crate::ledger::Ledger;
use crate::net::{Input, Socket};
use crate::protocol::{Client, Closer, Dial, Leaving, Port, Relay, Role};

/// How many may be connecting at once, so that the broker's listen queue never overflows.
const HANDSHAKES: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Greeting,
    Ready,
    Leaving,
}

struct Connection {
    socket: Socket,
    client: Box<dyn Client>,
    step: Step,
}

impl Connection {
    fn leave(&mut self) {
        self.step = Step::Leaving;
        if self.client.leave(Leaving::ForGood, &mut self.socket.output) == Closer::Client {
            self.socket.hang_up();
        }
    }
}

/// A place for a connection. In churn, one follows another in it.
struct Slot {
    connection: Option<Connection>,
    role: Role,
    pace: Option<Pace>,
    is_visited: bool,
}

pub struct Clients<'a> {
    stage: &'a Stage<'a>,
    registry: Registry,
    slots: Vec<Slot>,
    /// The slots that are yet to connect, and those that wait for publishing to end.
    undialled: VecDeque<(usize, Dial)>,
    held_back: Vec<(usize, Dial)>,
    greeting: usize,
    pub connected: usize,
    pub open: usize,
    /// This thread's senders in rising order, and the slot of each of all senders that is here.
    pub senders: Vec<usize>,
    slot_of: Vec<Option<usize>>,
    /// How many of `senders`, from the first, have sent all that they will.
    finished: usize,
    beating: Vec<usize>,
    relays: Vec<Relay>,
    repliers: Vec<usize>,
    pub is_publishing: bool,
    /// The slots that have something to do.
    pub agenda: Agenda,
    pub ledger: Ledger<'a>,
    input: Input,
}

impl<'a> Clients<'a> {
    pub fn new(stage: &'a Stage<'a>, registry: Registry, seats: Vec<Seat>) -> Self {
        let Stage { load, book, .. } = stage;
        // What waits for its reader to connect has no latency worth the name.
        let timed_from =
            if load.subscribe_after { u64::MAX } else { load.warm_up.as_nanos() as u64 };
        let mut clients = Self {
            stage,
            registry,
            slots: Vec::new(),
            undialled: VecDeque::new(),
            held_back: Vec::new(),
            greeting: 0,
            connected: 0,
            open: 0,
            senders: Vec::new(),
            slot_of: vec![None; book.senders()],
            finished: 0,
            beating: Vec::new(),
            relays: Vec::new(),
            repliers: Vec::new(),
            is_publishing: false,
            agenda: Agenda::default(),
            ledger: Ledger::new(book, timed_from),
            input: Input::default(),
        };
        seats.into_iter().for_each(|seat| clients.seat(seat));
        clients.agenda = Agenda::new(clients.slots.len());
        clients
    }

    fn seat(&mut self, seat: Seat) {
        match seat {
            Seat::Sender { dial, sender, window } => {
                self.add(Some(dial), Role::Sender(sender), Some(Pace::new(sender, window)));
            }
            Seat::Reader { dials, topic, copy } => {
                let role = Role::Reader(self.ledger.add_reader(topic, copy));
                dials.into_iter().for_each(|dial| self.add(Some(dial), role, None));
            }
            Seat::Responder { listeners, replier } => {
                let relay = self.relays.len();
                self.relays.push(Relay::default());
                self.repliers.push(self.slots.len());
                self.add(Some(replier), Role::Replier(relay), None);
                let role = Role::Listener(relay);
                listeners.into_iter().for_each(|dial| self.add(Some(dial), role, None));
            }
            Seat::Silent(dial) => self.add(Some(dial), Role::Silent, None),
            Seat::Visitor { sender } => self.add(None, Role::Silent, Some(Pace::new(sender, None))),
        }
    }

    fn add(&mut self, dial: Option<Dial>, role: Role, pace: Option<Pace>) {
        let at = self.slots.len();
        if let Some(Pace { sender, .. }) = pace {
            self.senders.push(sender);
            self.slot_of[sender] = Some(at);
        }
        self.slots.push(Slot { connection: None, role, pace, is_visited: dial.is_none() });
        let dial = dial.map(|dial| (at, dial));
        match role {
            Role::Reader(_) if self.stage.load.subscribe_after => self.held_back.extend(dial),
            _ => self.undialled.extend(dial),
        }
    }

    pub fn release_readers(&mut self) {
        self.undialled.extend(self.held_back.drain(..));
    }

    pub fn dial_some(&mut self) -> Result<()> {
        while self.greeting < HANDSHAKES
            && let Some((at, dial)) = self.undialled.pop_front()
        {
            self.connect(at, dial)?;
            self.agenda.add(at);
        }
        Ok(())
    }

    fn connect(&mut self, at: usize, Dial { listener, client, .. }: Dial) -> Result<()> {
        let socket = Socket::connect(&listener, &self.registry, Token(at))?;
        self.slots[at].connection = Some(Connection { socket, client, step: Step::Greeting });
        self.greeting += 1;
        self.open += 1;
        Ok(())
    }

    pub fn notice(&mut self, event: &Event) {
        let at = event.token().0;
        if let Some(Slot { connection: Some(connection), .. }) = self.slots.get_mut(at) {
            connection.socket.notice(event);
            self.agenda.add(at);
        }
    }

    /// Gives a sender a turn, and returns whether it is this thread's.
    pub fn call_sender(&mut self, sender: usize) -> bool {
        self.slot_of[sender].inspect(|&at| self.agenda.add(at)).is_some()
    }

    pub fn call_heartbeats(&mut self) {
        self.beating.iter().for_each(|&at| self.agenda.add(at));
    }

    pub fn have_sent_all(&mut self, now: u64) -> bool {
        let is_finished = |slot: &Slot| {
            let is_over = |pace: &Pace| pace.is_over(now, &self.stage.schedule, &self.ledger);
            slot.pace.as_ref().is_some_and(is_over)
                && slot.connection.as_ref().is_none_or(|open| open.socket.is_flushed())
        };
        let slots = self.senders[self.finished..].iter().filter_map(|&sender| self.slot_of[sender]);
        self.finished += slots.take_while(|&at| is_finished(&self.slots[at])).count();
        match self.stage.book.senders() {
            0 => self.stage.schedule.is_time_up(now),
            _ => self.finished == self.senders.len(),
        }
    }

    pub fn leave(&mut self) {
        self.undialled.clear();
        for (at, slot) in self.slots.iter_mut().enumerate() {
            slot.connection
                .iter_mut()
                .filter(|it| it.step != Step::Leaving)
                .for_each(Connection::leave);
            self.agenda.add(at);
        }
    }

    pub fn serve(&mut self, at: usize) -> Result<()> {
        let slot = &mut self.slots[at];
        if let Some(Connection { socket, step: Step::Leaving, .. }) = &mut slot.connection {
            if !socket.has_ended(&mut self.input) {
                if socket.is_readable() {
                    self.agenda.add(at);
                }
                return Ok(());
            }
            slot.connection = None;
            self.open -= 1;
        }
        if slot.connection.is_none() && slot.is_visited && self.is_publishing {
            self.begin_visit(at)?;
        }
        self.exchange(at)?;
        self.greet(at);
        Ok(())
    }

    pub fn serve_if_reader(&mut self, at: usize) -> Result<()> {
        match self.slots.get(at) {
            Some(Slot { role: Role::Reader(_), .. }) => self.serve(at),
            _ => Ok(()),
        }
    }

    /// Connects the next client of a churn, if one is due.
    fn begin_visit(&mut self, at: usize) -> Result<()> {
        let Stage { board, schedule, book, dialer, .. } = self.stage;
        let (now, Some(pace)) = (board.now(), &mut self.slots[at].pace) else { return Ok(()) };
        if pace.allowance(now, schedule, &self.ledger) == 0 {
            return Ok(());
        }
        let (sender, visits) = (pace.sender, self.ledger.sent_by(pace.sender));
        self.ledger.send(sender, 0, schedule.due(sender, visits).unwrap_or(now));
        pace.end_turn(now, schedule, &self.ledger);
        self.connect(at, dialer.silent(visits as usize * book.senders() + sender))
    }

    /// Takes note of a client that has just become ready.
    fn greet(&mut self, at: usize) {
        let Slot { connection: Some(connection), pace, is_visited, .. } = &mut self.slots[at]
        else {
            return;
        };
        if connection.step != Step::Greeting || !connection.client.is_ready() {
            return;
        }
        connection.step = Step::Ready;
        self.greeting -= 1;
        self.connected += 1;
        if let (Some(pace), true) = (pace, *is_visited) {
            self.ledger.acknowledge(pace.sender, 1, self.stage.board.now());
            connection.leave();
            self.agenda.add(at);
        } else if connection.client.has_heartbeat() {
            self.beating.push(at);
        }
    }

    /// Reads what has come, and writes what is due.
    fn exchange(&mut self, at: usize) -> Result<()> {
        let Slot { connection, role, pace, .. } = &mut self.slots[at];
        let Some(Connection { socket, client, .. }) = connection else { return Ok(()) };
        let (role, schedule, has_input) = (*role, &self.stage.schedule, socket.is_readable());
        if !socket.is_flushed() {
            socket.flush()?;
        }
        let has_room = socket.is_flushed();
        if has_input {
            socket.read(&mut self.input)?;
        }
        let (out, now) = (&mut socket.output, self.stage.board.now());
        let (ledger, relays) = (&mut self.ledger, &mut self.relays[..]);
        let mut port = Port { out, now, allowance: 0, role, ledger, schedule, relays };
        let used = has_input.then(|| client.read_all(&self.input.bytes, &mut port)).transpose()?;
        port.ledger.end_read();
        let allowance = match (role, pace.as_mut()) {
            (Role::Sender(_), Some(pace)) if has_room && self.is_publishing => {
                pace.allowance(now, schedule, port.ledger)
            }
            (Role::Replier(relay), _) if has_room => port.relays[relay].waiting.len() as u64,
            _ => 0,
        };
        port.allowance = allowance;
        client.write(&mut port)?;
        let may_send_more = (1..allowance).contains(&port.allowance);
        socket.flush()?;
        if let Some(used) = used {
            socket.keep(&mut self.input, used);
        }
        if let Some(pace) = pace {
            pace.end_turn(now, schedule, &self.ledger);
        }
        if socket.is_readable() || (may_send_more && socket.is_flushed()) {
            self.agenda.add(at);
        }
        if let Role::Listener(relay) = role
            && !self.relays[relay].waiting.is_empty()
        {
            self.agenda.add(self.repliers[relay]);
        }
        Ok(())
    }
}
