//! SUBSCRIBE and UNSUBSCRIBE. The connection reads nothing more until each is answered.

use std::num::NonZeroU32;

use super::Session;
use super::inbound::STREAM_PREFIX;
use crate::codec::mqtt::{
    PacketId, Properties, ReasonCode, RetainHandling, SubAck, Subscribe, UnsubAck, Unsubscribe,
};
use crate::engine::{Channel, Grant, Request, SendRetained, Token};
use crate::message::topic;
use crate::protocol::Context;

/// A packet that the engine has yet to answer, with the reason code for each of its filters if
/// the engine agrees. Those that are errors already were not passed on.
#[derive(Debug)]
pub(super) struct Awaited {
    id: PacketId,
    is_subscribe: bool,
    reasons: Vec<ReasonCode>,
}

fn refusal(filter: &str) -> Option<ReasonCode> {
    if filter.starts_with("$share/") {
        Some(ReasonCode::SharedSubscriptionsNotSupported)
    } else if filter.starts_with(STREAM_PREFIX) || filter.starts_with("$queue/") {
        // These name a source of their own, so a plain subscription would wait in vain.
        Some(ReasonCode::ImplementationSpecificError)
    } else {
        topic::check_filter(filter).err().map(|_| ReasonCode::TopicFilterInvalid)
    }
}

fn when(handling: RetainHandling) -> SendRetained {
    match handling {
        RetainHandling::Always => SendRetained::Always,
        RetainHandling::IfNew => SendRetained::IfNew,
        RetainHandling::Never => SendRetained::Never,
    }
}

impl Session {
    pub(super) fn subscribe(&mut self, subscribe: &Subscribe<'_>, cx: &mut Context<'_>) {
        let properties = subscribe.properties;
        let meta = properties.user_properties().any(|property| property == ("mq.meta", "true"));
        let identifier = properties.subscription_identifiers().next().and_then(NonZeroU32::new);
        let mut filters = Vec::new();
        let reasons = subscribe.filters.iter().map(|subscription| {
            let options = subscription.options;
            refusal(subscription.filter).unwrap_or_else(|| {
                let no_local = options.no_local || self.is_bridge;
                let retain_as_published = options.retain_as_published || self.is_bridge;
                let grant = Grant {
                    qos: options.qos,
                    no_local,
                    retain_as_published,
                    meta,
                    identifier,
                    retained: when(options.retain_handling),
                };
                filters.push((subscription.filter.to_owned(), grant));
                ReasonCode::granted(options.qos)
            })
        });
        let awaited =
            Awaited { id: subscribe.packet_id, is_subscribe: true, reasons: reasons.collect() };
        self.awaited = Some(Box::new(awaited));
        cx.requests.push((Token::default(), Request::Subscribe(Channel(0), filters)));
    }

    pub(super) fn unsubscribe(&mut self, unsubscribe: &Unsubscribe<'_>, cx: &mut Context<'_>) {
        let filters: Vec<_> = unsubscribe.filters.iter().map(str::to_owned).collect();
        let reasons = vec![ReasonCode::Success; filters.len()];
        self.awaited =
            Some(Box::new(Awaited { id: unsubscribe.packet_id, is_subscribe: false, reasons }));
        cx.requests.push((Token::default(), Request::Unsubscribe(Channel(0), filters)));
    }

    pub(super) fn answer(&mut self, results: &[bool], cx: &mut Context<'_>) {
        let Some(awaited) = self.awaited.take() else { return };
        let Awaited { id: packet_id, is_subscribe, mut reasons } = *awaited;
        let otherwise = if is_subscribe {
            ReasonCode::QuotaExceeded
        } else {
            ReasonCode::NoSubscriptionExisted
        };
        for (reason, is_done) in reasons.iter_mut().filter(|reason| !reason.is_error()).zip(results)
        {
            *reason = if *is_done { *reason } else { otherwise };
        }
        let (properties, reasons, out) = (Properties::EMPTY, reasons[..].into(), cx.out.bytes());
        let written = if is_subscribe {
            SubAck { packet_id, properties, reasons }.encode(self.version, out)
        } else {
            UnsubAck { packet_id, properties, reasons }.encode(self.version, out)
        };
        written.expect("the answer is shorter than the request");
    }
}
