//! Subscriptions to `$queue/NAME` and `$queue/NAME/#`. Each is a consumer of its own.
//!
//! A stored session keeps only the subscription. What its client has not acknowledged when the
//! connection ends goes back to the queue, for whoever is there.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::inbound::QUEUE_PREFIX;
use super::outbound::Addressed;
use super::receipts::Receipt;
use super::stored::{UNAWAITED, tell};
use super::subscribe::Wait;
use super::{Session, Violation};
use crate::buffer::Writer;
use crate::codec::mqtt::ReasonCode;
use crate::engine::access::rights::{self, Ruling};
use crate::engine::{
    Channel, Consumption, Custody, Grant, Loan, Pace, QueueId, QueueReply, QueueRequest,
    QueueResult, Request, SessionRequest, Token,
};
use crate::message::{Delivery, Numeral, flat};
use crate::protocol::Context;
use crate::time::Now;

#[derive(Debug)]
struct QueueSubscription {
    /// As the client gave it.
    filter: Box<str>,
    /// The length of `$queue/NAME`.
    prefix_len: usize,
    grant: Grant,
    queue: QueueId,
    /// Stands for its filter in a SUBSCRIBE that is not answered yet.
    awaited: Option<Token>,
}

#[derive(Debug, Default)]
pub(super) struct Queues {
    by_channel: BTreeMap<Channel, QueueSubscription>,
    by_filter: BTreeMap<Box<str>, Channel>,
    /// New subscriptions that a stored session has yet to answer for.
    being_kept: BTreeMap<Token, Channel>,
    /// Channel 0 has all other subscriptions. None is used twice, so a late message finds no other.
    last_channel: u32,
    /// The topic that the client will see on the message in hand.
    topic: String,
}

impl Queues {
    fn remove(&mut self, channel: Channel) -> Option<QueueSubscription> {
        let subscription = self.by_channel.remove(&channel)?;
        self.by_filter.remove(&subscription.filter);
        Some(subscription)
    }
}

fn keep(filter: &str, grant: Grant, token: Token, cx: &mut Context<'_>) {
    let request = SessionRequest::Keep { name: filter.into(), grant, state: Vec::new() };
    cx.requests.push((token, Request::Session(request)));
}

impl Session {
    /// Returns what SUBACK must wait for. With no `token` the subscription is being resumed.
    pub(super) fn subscribe_to_queue(
        &mut self,
        (filter, name): (&str, &str),
        grant: Grant,
        token: Option<Token>,
        cx: &mut Context<'_>,
    ) -> Result<Option<Wait>, Violation> {
        let listing = cx.catalog.queues.addressed(name).ok_or_else(|| {
            Violation(ReasonCode::TopicFilterInvalid, format!("there is no queue named {name:?}"))
        })?;
        let queues = self.queues.get_or_insert_default();
        if let Some(existing) =
            queues.by_filter.get(filter).and_then(|at| queues.by_channel.get_mut(at))
        {
            existing.grant = grant;
            let token = token.filter(|_| self.is_stored);
            return Ok(token.inspect(|token| keep(filter, grant, *token, cx)).map(Wait::Request));
        }
        // One that the session has stored was counted when it was made, and the limit may be lower now.
        let has_room =
            token.is_none() || queues.by_channel.len() < cx.environment.limits.subscriptions;
        queues.last_channel =
            queues.last_channel.checked_add(1).filter(|_| has_room).ok_or_else(|| {
                Violation::new(
                    ReasonCode::QuotaExceeded,
                    "the client consumes as many queues as it may",
                )
            })?;
        let (channel, prefix_len) = (Channel(queues.last_channel), QUEUE_PREFIX.len() + name.len());
        let subscription = QueueSubscription {
            filter: filter.into(),
            prefix_len,
            grant,
            queue: listing.id,
            awaited: token,
        };
        queues.by_channel.insert(channel, subscription);
        queues.by_filter.insert(filter.into(), channel);
        let pace = Pace::Window(self.window);
        let consumption =
            Consumption { channel, ensure: None, grant, pace, is_browser: false, selector: None };
        let request = Request::Queue(Box::new((name.into(), QueueRequest::Consume(consumption))));
        cx.requests.push((Token(channel.0.into()), request));
        Ok(token.map(Wait::Request))
    }

    /// A subscription whose queue has gone is forgotten.
    pub(super) fn resume_queue(&mut self, names: (&str, &str), grant: Grant, cx: &mut Context<'_>) {
        if self.subscribe_to_queue(names, grant, None, cx).is_err() {
            tell(SessionRequest::Forget(names.0.into()), cx);
        }
    }

    pub(super) fn queue_answered(
        &mut self,
        token: Token,
        result: QueueResult,
        cx: &mut Context<'_>,
    ) {
        let (channel, Some(queues)) = (Channel(token.0 as u32), &mut self.queues) else { return };
        match (result, queues.by_channel.get_mut(&channel)) {
            (Ok(QueueReply::Listed(listing)), Some(subscription)) => {
                subscription.queue = listing.id;
                match subscription.awaited.take() {
                    Some(token) if self.is_stored => {
                        keep(&subscription.filter, subscription.grant, token, cx);
                        queues.being_kept.insert(token, channel);
                    }
                    Some(token) => self.filter_answered(token, Ok(()), cx),
                    None => {}
                }
            }
            // It was cancelled in a queue that had the name before.
            (Ok(QueueReply::Listed(listing)), None) => {
                cx.requests.push((UNAWAITED, Request::Cancel(channel, listing.id)));
            }
            (Err(error), _) => match queues.remove(channel) {
                Some(QueueSubscription { awaited: Some(token), .. }) => {
                    let refusal = Violation::new(ReasonCode::TopicFilterInvalid, error);
                    self.filter_answered(token, Err(refusal), cx);
                }
                Some(resumed) => tell(SessionRequest::Forget(resumed.filter.into()), cx),
                None => {}
            },
            (Ok(_), _) => {}
        }
    }

    /// A stored session has answered for the filter under `token`, and may have had no room for it.
    pub(super) fn queue_kept(&mut self, token: Token, is_kept: bool, cx: &mut Context<'_>) {
        let Some(queues) = &mut self.queues else { return };
        if let Some(channel) = queues.being_kept.remove(&token).filter(|_| !is_kept)
            && let Some(refused) = queues.remove(channel)
        {
            cx.requests.push((UNAWAITED, Request::Cancel(channel, refused.queue)));
        }
    }

    pub(super) fn review_queues(&self, cx: &Context<'_>) -> Ruling {
        let mut all = self.queues.iter().flat_map(|queues| queues.by_channel.values());
        all.try_for_each(|it| {
            rights::consume(
                &cx.pass.permit,
                &it.filter[QUEUE_PREFIX.len()..it.prefix_len],
                cx.catalog,
            )
        })
    }

    /// MQTT has no other way to tell a client that a subscription has ended than to disconnect it.
    pub(super) fn queue_deleted(
        &mut self,
        channel: Channel,
        cx: &mut Context<'_>,
    ) -> Result<(), Violation> {
        let Some(ended) = self.queues.as_mut().and_then(|queues| queues.remove(channel)) else {
            return Ok(());
        };
        let name = &ended.filter[QUEUE_PREFIX.len()..ended.prefix_len];
        let detail = format!("the queue {name:?} was deleted");
        tell(SessionRequest::Forget(ended.filter.into()), cx);
        Err(Violation(ReasonCode::AdministrativeAction, detail))
    }

    /// Returns whether there was such a subscription. A stored session then answers under `token`.
    pub(super) fn unsubscribe_from_queue(
        &mut self,
        filter: &str,
        token: Token,
        cx: &mut Context<'_>,
    ) -> bool {
        let Some(queues) = &mut self.queues else { return false };
        let Some(&channel) = queues.by_filter.get(filter) else { return false };
        let cancel = |ended: QueueSubscription| (UNAWAITED, Request::Cancel(channel, ended.queue));
        cx.requests.extend(queues.remove(channel).map(cancel));
        if self.is_stored {
            cx.requests.push((token, Request::Session(SessionRequest::Forget(filter.into()))));
        }
        true
    }

    /// Returns `false` if the subscription has ended. Otherwise the loan comes back as a receipt.
    pub(super) fn deliver_from_queue(
        &mut self,
        (channel, loan): (Channel, Loan),
        delivery: &Delivery<'_>,
        now: Now,
        out: &mut Writer<'_>,
    ) -> bool {
        let Some(Queues { by_channel, topic, .. }) = self.queues.as_deref_mut() else {
            return false;
        };
        let Some(QueueSubscription { filter, prefix_len, grant, .. }) = by_channel.get(&channel)
        else {
            return false;
        };
        let count = (loan.history.deliveries > 0)
            .then(|| Numeral::from(i64::from(loan.history.deliveries)));
        let mut added = SmallVec::<[_; 3]>::new();
        filter[..*prefix_len].clone_into(topic);
        match *prefix_len == filter.len() {
            true => added.push((flat::TOPIC, delivery.message.topic)),
            false => topic.extend(["/", delivery.message.topic]),
        }

        added.extend(count.as_ref().map(|count| (flat::DELIVERY_COUNT, count.as_str())));
        added.extend(
            loan.history.death.filter(|_| grant.meta).map(|why| (flat::DEAD_LETTER, why.name())),
        );
        let receipt = Some(Receipt::Queue(Custody::Loan(loan)));
        let addressed = Addressed { topic, grant: *grant, added: &added, receipt };
        self.outbound.deliver_addressed(addressed, delivery, now, out);
        true
    }
}
