//! Writes a whole run for a client that can take all of it at once.

use super::{Outbound, layout};
use crate::buffer::{SHARE_FROM, Writer};
use crate::codec::mqtt::{Property, PublishHead};
use crate::engine::Grant;
use crate::message::{Manner, Origin, Qos, Run};
use crate::time::Now;

/// More than a head can grow by, beside a topic that takes the place of an alias.
const GROWTH: usize = 16;

impl Outbound {
    #[inline]
    pub fn manner(&self, grant: Grant, run: &Run<'_>, now: Now) -> Manner {
        let qos = grant.qos.min(run.qos);
        let longest = run.len_of(run.count()).min(SHARE_FROM) + run.topic.len() + GROWTH;
        // Properties must be counted if they are left out, and an expiry among them must be aged.
        let keeps_native = !run.has_native
            || (self.version.is_v5() && run.origin == Origin::Mqtt && run.received == now.wall);
        if grant.meta
            || !keeps_native
            || longest > self.largest_packet as usize
            || !self.sends_so_many(qos, run.count())
        {
            Manner::Singly
        } else if run.layout == Some(layout(self.version, qos != Qos::AtMostOnce, false))
            && grant.identifier.is_none()
            && self.rare.as_ref().is_none_or(|rare| rare.aliases.is_none())
        {
            Manner::Verbatim
        } else {
            Manner::Reframed
        }
    }

    #[inline]
    pub fn deliver_run(
        &mut self,
        grant: Grant,
        run: &Run<'_>,
        now: Now,
        out: &mut Writer<'_>,
    ) -> Manner {
        let manner = self.manner(grant, run, now);
        match manner {
            Manner::Verbatim if run.qos == Qos::AtMostOnce => out.payload(run.bytes()),
            Manner::Verbatim => self.renumber(run, out.bytes()),
            Manner::Reframed => self.reframe(grant, run, out),
            Manner::Singly => {}
        }
        manner
    }

    fn renumber(&mut self, run: &Run<'_>, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(&run.bytes());
        let (copy, first) = (&mut out[start..], run.parts[0].start);
        for (part, id) in run.parts.iter().zip(self.window.take_ids(run.count())) {
            copy[(part.number - first).into()..][..2].copy_from_slice(&id.to_be_bytes());
        }
    }

    fn reframe(&mut self, grant: Grant, run: &Run<'_>, out: &mut Writer<'_>) {
        let qos = grant.qos.min(run.qos);
        let (mut identifier, start) = ([0; 5], out.bytes().len());
        if let Some(number) = grant.identifier {
            let written = Property::SubscriptionIdentifier(number.get()).encode(out.bytes());
            written.expect("the identifier came in this form");
        }
        let extra_properties = &mut identifier[..out.bytes().len() - start];
        extra_properties.copy_from_slice(&out.bytes()[start..]);
        out.bytes().truncate(start);

        let head = PublishHead { qos, topic: run.topic, extra_properties, ..Default::default() };
        for part in run.parts {
            let (buffer, payload) = (out.bytes(), run.payload(part));
            let (start, head) =
                (buffer.len(), PublishHead { properties: run.native(part), ..head });
            head.encode(self.version, payload.len(), buffer).expect("the message is small");
            self.complete(start, qos, payload.into(), None, out);
        }
    }
}
