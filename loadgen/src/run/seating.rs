//! Which thread has which client.

use crate::Result;
use crate::ledger::{Book, Terms};
use crate::load::{Load, Shape};
use crate::protocol::{Dial, Dialer};

/// A client's connections, and what it does.
pub enum Seat {
    Sender {
        dial: Dial,
        sender: usize,
        window: Option<u64>,
    },
    Reader {
        dials: Vec<Dial>,
        topic: usize,
        copy: usize,
    },
    Responder {
        listeners: Vec<Dial>,
        replier: Dial,
    },
    Silent(Dial),
    /// One of the places that clients come to and leave.
    Visitor {
        sender: usize,
    },
}

pub struct Seating {
    pub book: Book,
    /// For each thread.
    pub seats: Vec<Vec<Seat>>,
    /// The thread of each sender.
    pub homes: Vec<usize>,
}

impl Seating {
    /// Publishers and subscribers are dealt out in turn, so the two of a pair share a thread.
    pub fn new(load: &Load, dialer: &Dialer<'_>) -> Result<Self> {
        let (size, copies, topics) = (load.size, load.copies(), load.topics());
        let (is_group, is_acknowledged) = (load.shape.is_group(), load.is_acknowledged());
        let mut seating = Self {
            book: Book::new(Terms { size, copies, is_group, is_acknowledged }, topics),
            seats: (0..load.threads).map(|_| Vec::new()).collect(),
            homes: Vec::new(),
        };
        for subscriber in 0..load.subscribers {
            seating.seat_subscriber(load, dialer, subscriber)?;
        }
        for publisher in 0..load.publishers {
            let (topic, thread) = (publisher % topics, publisher % load.threads);
            let dials = dialer.publisher(topic, publisher);
            let sharers = (load.publishers / topics * dials.len()) as u64;
            let window = load.window().map(|window| (window / sharers).max(1));
            for dial in dials {
                let sender = seating.add_sender(topic, dial.lanes, thread)?;
                seating.seats[thread].push(Seat::Sender { dial, sender, window });
            }
        }
        Ok(seating)
    }

    fn seat_subscriber(&mut self, load: &Load, dialer: &Dialer<'_>, number: usize) -> Result<()> {
        let (topics, topic) = (load.topics(), number % load.topics());
        // Where they are not paired, subscribers begin with the threads that publishers left free.
        let thread =
            (number + if load.shape.is_paired() { 0 } else { load.publishers }) % load.threads;
        let seat = match load.shape {
            Shape::Idle => Seat::Silent(dialer.silent(number)),
            Shape::Churn => Seat::Visitor { sender: self.add_sender(0, 1, thread)? },
            Shape::RequestReply => {
                let back = topics + topic;
                let dials = dialer.subscriber(back, back);
                self.seats[thread].push(Seat::Reader { dials, topic, copy: 0 });
                let replier = dialer.publisher(back, back).swap_remove(0);
                Seat::Responder { listeners: dialer.subscriber(topic, number), replier }
            }
            _ => {
                let (dials, copy) = (dialer.subscriber(topic, number), number / topics);
                Seat::Reader { dials, topic, copy: copy % load.copies() }
            }
        };
        self.seats[thread].push(seat);
        Ok(())
    }

    fn add_sender(&mut self, topic: usize, lanes: usize, thread: usize) -> Result<usize> {
        self.homes.push(thread);
        let sender = self.book.add_sender(topic, lanes);
        Ok(sender.ok_or("there are too many publishers times partitions")?)
    }

    /// How many connections are ready when publishing begins.
    pub fn first_connections(&self, load: &Load) -> usize {
        let connections = |seat: &Seat| match seat {
            Seat::Sender { .. } | Seat::Silent(_) => 1,
            Seat::Reader { dials, .. } if !load.subscribe_after => dials.len(),
            Seat::Responder { listeners, .. } => listeners.len() + 1,
            Seat::Reader { .. } | Seat::Visitor { .. } => 0,
        };
        self.seats.iter().flatten().map(connections).sum()
    }
}
