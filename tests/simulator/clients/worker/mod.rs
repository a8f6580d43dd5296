//! Workers that compete for a queue's messages, or share a consumer group, over MQTT and AMQP.
//!
//! While the faults last they accept, reject, give back and vanish. Then they accept everything.

mod ledger;
mod line;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

pub use ledger::{Ledger, SYNCED_WITHIN, Source};
use tercet::unstable::message::Origin;

use self::ledger::{Job, Outcome, Shift};
use self::line::{Line, News};
use super::amqp::Inlet;
use super::{Behaviour, Reconnect, Scene};
use crate::history::{History, Id, Partition};

pub struct Worker {
    name: String,
    ledger: Rc<RefCell<Ledger>>,
    may_reject: bool,
    line: Line,
    shift: Shift,
    is_consuming: bool,
    held: VecDeque<(u32, Job)>,
    /// Accepted since the last probe, and before the one that is unanswered.
    accepted: Vec<Id>,
    probed: Vec<Id>,
}

impl Worker {
    /// `number` is its own among all workers.
    pub fn new(
        (number, name): (usize, String),
        protocol: Origin,
        may_reject: bool,
        ledger: Rc<RefCell<Ledger>>,
    ) -> Self {
        Self {
            name,
            ledger,
            may_reject,
            line: if protocol == Origin::Mqtt { Line::Mqtt } else { Line::Amqp(Inlet::default()) },
            shift: Shift { worker: number, ..Shift::default() },
            is_consuming: false,
            held: VecDeque::new(),
            accepted: Vec::new(),
            probed: Vec::new(),
        }
    }

    fn choose(&self, scene: &mut Scene<'_>) -> Outcome {
        let may_give_back = self.protocol() == Origin::Amqp;
        match scene.random.u8(..10) {
            _ if !scene.is_sending => Outcome::Accepted,
            0 if self.may_reject => Outcome::Rejected,
            1 if may_give_back => Outcome::Released,
            2 if may_give_back => Outcome::Failed,
            _ => Outcome::Accepted,
        }
    }
}

impl Behaviour for Worker {
    fn protocol(&self) -> Origin {
        if matches!(self.line, Line::Mqtt) { Origin::Mqtt } else { Origin::Amqp }
    }

    fn connected(&mut self, scene: &mut Scene<'_>) {
        self.shift = Shift { began: scene.now, crashes: scene.history.crashes.len(), ..self.shift };
        (self.is_consuming, self.held, self.accepted, self.probed) = Default::default();
        // A damaged source would end every connection, and the run could never settle.
        if scene.is_sending || !scene.history.has_rot {
            self.line.open(&self.name, self.ledger.borrow().source, scene);
        }
    }

    fn receive(&mut self, input: &[u8], scene: &mut Scene<'_>) -> Result<Option<usize>, Reconnect> {
        let Some((news, len)) = self.line.hear(input) else { return Ok(None) };
        let ledger = &mut *self.ledger.borrow_mut();
        match news {
            Some(News::Consuming) => self.is_consuming = true,
            Some(News::Refused) => return Err(Reconnect),
            Some(News::Message { tag, payload, count, place }) => {
                let job = Job { id: scene.history.see(&payload), count };
                if let Source::Group { stream, .. } = ledger.source {
                    let (index, offset) = place.expect("a record says where it is");
                    scene.history.see_record(Partition { stream, index }, offset, job.id);
                }
                ledger.deliver(job, self.shift, scene.history, scene.now);
                self.held.push_back((tag, job));
            }
            Some(News::Echo) => {
                self.probed.drain(..).for_each(|id| ledger.confirm(id, self.shift, scene.now));
            }
            None => {}
        }
        if scene.is_sending && scene.random.u8(..150) == 0 { Err(Reconnect) } else { Ok(Some(len)) }
    }

    fn act(&mut self, scene: &mut Scene<'_>) {
        let kept = if scene.is_sending { scene.random.usize(..3) } else { 0 };
        while self.held.len() > kept
            && let Some((tag, job)) = self.held.pop_front()
        {
            let outcome = self.choose(scene);
            self.line.settle(tag, outcome, &mut scene.out);
            self.ledger.borrow_mut().settle(job, self.shift, outcome, scene.now);
            self.accepted.extend((outcome == Outcome::Accepted).then_some(job.id));
        }
        if self.probed.is_empty() && !self.accepted.is_empty() {
            self.probed = std::mem::take(&mut self.accepted);
            self.line.probe(&mut scene.out);
        }
        if let Line::Amqp(inlet) = &mut self.line {
            inlet.renew_credit(&mut scene.out);
        }
    }

    fn awaits(&self, history: &History) -> Option<String> {
        let (ledger, name) = (self.ledger.borrow(), &self.name);
        match self.is_consuming {
            _ if history.has_rot => None,
            true => ledger.awaited(history).map(|id| format!("{id:?} from {:?}", ledger.source)),
            false => Some(format!("the subscription of {name}")),
        }
    }
}
