//! However a shard waits between turns, nothing that it owes is left lying.

use std::io::{Read, Write};
use std::net::TcpStream;

use tempfile::TempDir;
use tercet::Broker;

use crate::wire::{Wire, dial};

const WAYS: [(&str, &str); 4] =
    [("gather_time", "0"), ("gather_time", "1ms"), ("gather_time", "10ms"), ("spin_time", "200us")];

/// With no `$SYS` timer, which would end a sleep that should not have begun.
fn in_each_way(test: impl Fn(&dyn Fn(&str) -> TcpStream)) {
    for (key, value) in WAYS {
        let directory = TempDir::new().unwrap();
        let broker = Broker::builder().data_dir(directory.path()).cores(2).set("mqtt", "0");
        let broker = broker.set("sys_interval", "0").set(key, value).start().unwrap();
        test(&|id| {
            let mut stream = dial(broker.addresses().mqtt.unwrap());
            assert!(stream.connects(id));
            stream
        });
    }
}

fn subscribe(mut stream: TcpStream) -> TcpStream {
    assert!(stream.is_answered(&[0x82, 6, 0, 1, 0, 1, b't', 0], &[0x90, 3, 0, 1, 0]));
    stream
}

/// A PUBLISH at QoS 0 whose payload is one byte, over and over.
fn publish(byte: u8, remaining: u16) -> Vec<u8> {
    let mut packet = vec![0x30, remaining as u8 | 0x80, (remaining >> 7) as u8, 0, 1, b't'];
    packet.resize(3 + usize::from(remaining), byte);
    packet
}

#[test]
fn a_crowd_and_the_lone_message_after_it_all_arrive() {
    in_each_way(|connect| {
        let mut subscriber = subscribe(connect("subscriber"));
        let mut crowd: Vec<_> = (0..100).map(|number| connect(&format!("p{number}"))).collect();
        for (round, publishers) in (0..).zip([100; 20].into_iter().chain([1, 100, 1])) {
            let packet = publish(round, 128);
            crowd[..publishers].iter_mut().for_each(|it| it.write_all(&packet).unwrap());
            let mut got = vec![0; packet.len() * publishers];
            subscriber.read_exact(&mut got).unwrap();
            assert!(got == packet.repeat(publishers), "round {round}");
        }
    });
}

#[test]
fn small_sends_that_find_the_socket_full_arrive_once_it_is_read() {
    in_each_way(|connect| {
        let (mut subscriber, mut publisher) = (subscribe(connect("s")), connect("p"));
        let packets: Vec<_> = (0..200).map(|number| publish(number, 4000)).collect();
        for packet in &packets {
            publisher.write_all(packet).unwrap();
            assert!(publisher.pings());
        }
        let mut got = vec![0; packets.concat().len()];
        subscriber.read_exact(&mut got).unwrap();
        assert!(got == packets.concat());
    });
}
