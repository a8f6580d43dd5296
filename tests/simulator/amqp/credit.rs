//! Credit, drains and windows, with a queue on the other side.

use std::collections::BTreeSet;
use std::time::Duration;

use super::*;

#[test]
fn credit_granted_while_transfers_are_in_flight_brings_not_one_too_many() {
    on_any_cores(|world| {
        fill(world, JOBS, 0..10);
        let (mut client, link) = attached(world, receiver(JOBS));
        client.grant(world, link, 3);
        world.run_for(MOMENT);
        client.grant(world, link, 4);
        assert_eq!([(); 4].map(|()| number(&client.receive(world, link))), [0, 1, 2, 3]);
        client.expect_nothing(world);
        assert_eq!(numbers(&take_all(world, source(JOBS))), [4, 5, 6, 7, 8, 9]);
    });
}

#[test]
fn each_drain_is_answered_afresh_across_the_wrap_of_the_delivery_count() {
    on_any_cores(|world| {
        let (mut client, link) = attached(world, receiver(JOBS));
        assert_eq!(numbers(&client.drain(world, link, u32::MAX - 4)), NOTHING);
        for n in 0..5 {
            assert_eq!(numbers(&client.drain(world, link, 1)), NOTHING);
            fill(world, JOBS, n..n + 1);
            client.expect_nothing(world);
            assert_eq!(numbers(&client.drain(world, link, 1)), [n]);
        }
    });
}

#[test]
fn what_was_lent_and_never_sent_goes_back_uncounted() {
    let ends: [fn(&mut World, &mut Amqp, Handle); 3] = [
        |world, client, link| client.grant(world, link, 0),
        |world, client, link| assert_eq!(client.detach(world, link, true), None),
        |world, client, _| world.network.cut(client.wire),
    ];
    on_any_cores(|world| {
        // With no pause, the queue's messages are still on their way when the link ends.
        for (end, pause) in ends.into_iter().flat_map(|end| [(end, 0), (end, 300), (end, 50_000)]) {
            fill(world, JOBS, 0..3);
            let mut client = Amqp::connect_with(world, Open::default(), 0);
            let link = client.attach(world, receiver(JOBS)).unwrap();
            client.grant(world, link, 10);
            world.run_for(Duration::from_micros(pause));
            end(world, &mut client, link);
            assert_eq!(counted(&take_all(world, source(JOBS))), [(0, 0), (1, 0), (2, 0)]);
        }
    });
}

#[test]
fn one_consumer_gets_the_queues_order_whatever_it_does_with_its_credit() {
    on_any_cores(|world| {
        fill(world, JOBS, 0..200);
        let (mut client, link) = attached(world, receiver(JOBS));
        for _ in 0..300 {
            let (credit, drain) =
                (world.random.u32(..120) * world.random.u32(..2), world.random.bool());
            client.window = world.random.u32(..3);
            client.write(world, Flow { drain, ..client.flow(link, credit) });
            let pause = Duration::from_micros(world.random.u64(..200));
            world.run_for(pause);
        }
        client.window = 1_000;
        client.grant(world, link, 1 << 20);
        let received = Vec::from_iter((0..200).map(|_| client.receive(world, link)));
        assert_eq!(counted(&received), Vec::from_iter((0..200).map(|n| (n, 0))));
    });
}

#[test]
fn competing_consumers_share_a_queue_and_one_with_no_credit_holds_nothing() {
    on_any_cores(|world| {
        let mut workers = [0, 5, 5].map(|credit| {
            let (mut client, link) = attached(world, receiver(JOBS));
            client.grant(world, link, credit);
            (client, link, credit)
        });
        fill(world, JOBS, 0..10);
        let mut taken = BTreeSet::new();
        for (client, link, credit) in &mut workers {
            taken.extend((0..*credit).map(|_| number(&client.receive(world, *link))));
            client.expect_nothing(world);
        }
        assert!(taken.into_iter().eq(0..10));
    });
}

#[test]
fn a_consumer_that_takes_nothing_is_lent_a_bounded_amount_and_later_gets_all_in_small_frames() {
    let mut settings = world::settings(3);
    settings.limits.subscriber_queue = 8 << 10;
    let world = &mut World::started(settings);
    world.create_queue("jobs", QueueSpec::default());
    let payloads = Vec::from_iter((0..40).map(|n| [n; 2_000]));
    payloads.iter().for_each(|payload| assert!(send(world, JOBS, payload)));

    let small = Open { max_frame_size: MIN_MAX_FRAME_SIZE, ..Open::default() };
    let mut client = Amqp::connect_with(world, small, 1);
    let link = client.attach(world, receiver(JOBS)).unwrap();
    client.grant(world, link, u32::MAX);
    world.run_for(MOMENT);
    assert!((1..=6).contains(&world.describe_queue("jobs").1.unacknowledged));
    client.window = 1_000;
    payloads.iter().for_each(|payload| assert_eq!(client.receive(world, link).payload(), payload));
}

#[test]
fn a_message_that_expires_while_it_waits_for_the_window_gives_way_to_the_next() {
    on_any_cores(|world| {
        let mut client = Amqp::connect_with(world, Open::default(), 0);
        let [to, link] = [sender(JOBS), receiver(JOBS)].map(|it| client.attach(world, it).unwrap());
        let mut brief = Vec::new();
        Header { ttl: Some(1_000), ..Header::default() }.encode(&mut brief);
        client.send(world, to, &[brief, numbered(0)].concat());
        client.send(world, to, &numbered(1));
        client.grant(world, link, 1);
        world.run_for(Duration::from_secs(2));
        client.window = 10;
        client.write(world, client.session_flow());
        assert_eq!(number(&client.receive(world, link)), 1);
    });
}

#[test]
fn a_queue_and_a_stream_share_a_busy_socket() {
    let mut settings = world::settings(1);
    settings.limits.subscriber_queue = 4 << 10;
    let world = &mut World::started(settings);
    world.create_queue("jobs", QueueSpec::default());
    world.create_stream("s", 1, &[]).unwrap();
    let mut client = Amqp::connect(world, "client");
    let links = [JOBS, "/streams/s"].map(|address| {
        let link = client.attach(world, receiver(address)).unwrap();
        (0..30).for_each(|_| assert!(send(world, address, &[0; 1_000])));
        link
    });
    links.iter().for_each(|link| client.grant(world, *link, 30));
    let [queue, stream] = links.map(|link| [(); 30].map(|()| client.receive(world, link).id.0));
    assert!(queue[10] < stream[29] && stream[10] < queue[29], "{queue:?} {stream:?}");
}
