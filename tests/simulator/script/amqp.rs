//! An AMQP sender of one message, on a connection of its own.

use tercet::unstable::codec::amqp::*;
use tercet::unstable::message::Origin;

use crate::world::World;

/// Returns whether the message was accepted.
pub fn send(world: &mut World, address: &str, payload: &[u8]) -> bool {
    let (wire, mut input) = (world.network.connect(Origin::Amqp), Vec::new());
    let mut out = ProtocolHeader::AMQP.to_vec();
    Open::default().encode_frame(0, &mut out);
    Begin { incoming_window: 10, outgoing_window: 10, ..Begin::default() }
        .encode_frame(0, &mut out);
    let attach = Attach {
        name: "s",
        role: Role::Sender,
        target: Some(TargetKind::Node(Target { address: Some(address), ..Default::default() })),
        initial_delivery_count: Some(Serial(0)),
        ..Default::default()
    };
    attach.encode_frame(0, &mut out);
    world.network.write(wire, &out);

    let (mut used, mut is_accepted) = (ProtocolHeader::LEN, None);
    let mut transfer = Some(transfer(payload));
    world.run_until("an AMQP outcome", |world| {
        world.network.read(wire, &mut input);
        while let Some((frame, len)) =
            input.get(used..).and_then(|rest| Frame::parse(rest).unwrap())
        {
            used += len;
            match frame {
                Frame::Amqp { performative: Performative::Flow(_), .. } => {
                    world.network.write(wire, &transfer.take().unwrap_or_default());
                }
                Frame::Amqp { performative: Performative::Disposition(told), .. } => {
                    is_accepted = Some(told.state == Some(DeliveryState::ACCEPTED));
                }
                _ => {}
            }
        }
        is_accepted.is_some()
    });
    world.network.close(wire);
    is_accepted.unwrap()
}

fn transfer(payload: &[u8]) -> Vec<u8> {
    let (mut message, mut frame) = (Vec::new(), Vec::new());
    encode_data_head(payload.len(), &mut message);
    message.extend(payload);
    let transfer = Transfer {
        delivery_id: Some(Serial(0)),
        delivery_tag: Some(b"t"),
        message_format: Some(0),
        ..Default::default()
    };
    transfer.encode_head(0, message.len(), &mut frame);
    [frame, message].concat()
}
